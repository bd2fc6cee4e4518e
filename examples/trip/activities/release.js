export default function release(booking) {
  console.log(`The seat of ${booking} is free again.`);
}
