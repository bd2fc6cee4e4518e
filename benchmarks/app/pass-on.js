import { echo } from "bench:scaling/work";

export default (text) => echo(echo(echo(text)));
