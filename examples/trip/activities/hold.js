// Stands in for a booking system that is busy for the first second. A throw makes the engine try again.
export default function hold(airline, askedAt) {
  if (Date.now() < askedAt + 1000) throw "the booking system is busy";
  return `${airline.slice(0, 3).toUpperCase()}-${1000 + Math.floor(Math.random() * 9000)}`;
}
