// An activity does the work. If it throws it is retried, so it must be safe to run twice.
/**
 * @param {string} to
 * @param {string} subject
 */
export default async function send(to, subject) {
  console.log(`To ${to}: ${subject}`);
}
