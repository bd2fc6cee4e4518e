import { echoSubmit } from "test:cli-obelisk-ext/values";

export default function spread(count) {
  const children = obelisk.createJoinSet();
  for (let child = 0; child < count; child++) echoSubmit(children, String(child));
  for (let child = 0; child < count; child++) children.joinNext();
  return count;
}
