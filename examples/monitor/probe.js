export default async function probe(service) {
  const response = await fetch(`http://127.0.0.1:8103/${encodeURIComponent(service)}`);
  const said = await response.text();
  if (!response.ok) throw `${response.status}: ${said}`;
  return said;
}
