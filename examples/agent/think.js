export default async function think(transcript) {
  const response = await fetch("http://127.0.0.1:8104/", {
    method: "POST",
    headers: { authorization: `Bearer ${process.env.MODEL_KEY}` },
    body: JSON.stringify(transcript),
  });
  if (!response.ok) throw `the model answered ${response.status}`;
  return response.json();
}
