// The module `tekhen:activity`.
({ readers, askHost, toJson, latestTimeMs }) => {
  let unwrapThrown;

  // Holds the error to report, and the JSON of a `RetryWish` of formats/events.py.
  class RetryWish extends Error {
    #error;
    #retry;

    constructor(message, error, retry) {
      super(message, { cause: error });
      this.#error = error;
      this.#retry = retry;
    }

    static {
      const isWish = (value) => typeof value === "object" && value !== null && #retry in value;
      // Of nested ones, the outermost decides.
      unwrapThrown = (thrown) => {
        if (!isWish(thrown)) return undefined;
        let error = thrown;
        while (isWish(error)) error = error.#error;
        return { error, retry: thrown.#retry };
      };
    }
  }

  const activity = {
    current: () => askHost("current", "[]"),
    retryAfter(when, error) {
      const time = readers.readWhen(when, { created_ms: 0, limits: { latest_time_ms: latestTimeMs } });
      return new RetryWish("the attempt is to be repeated later", error, toJson(time));
    },
    permanent: (error) => new RetryWish("the error is permanent", error, '"never"'),
  };
  return { activity, unwrapThrown };
};
