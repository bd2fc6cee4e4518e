import { page } from "bench:scaling/work";

export default function readPages(pages) {
  let chars = 0;
  for (let i = 0; i < pages; i++) chars += page().length;
  return chars;
}
