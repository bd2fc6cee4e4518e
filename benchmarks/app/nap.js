import { sleep } from "obelisk:workflow@1.0.0";

export default function nap() {
  sleep({ days: 1 });
}
