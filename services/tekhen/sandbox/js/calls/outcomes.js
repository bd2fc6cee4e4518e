// Turns responses into the values and errors that workflows and webhooks get.
(parts) => {
  "use strict";
  const { builtins, fromJson } = parts;
  const { Error, defineProperty, optional } = builtins;

  const FAILURE_KINDS = {
    timed_out: "timed-out",
    nondeterminism_detected: "nondeterminism-detected",
    cancelled: "cancelled",
    value_too_large: "value-too-large",
    uncategorized: "uncategorized",
  };

  // Instances get a name of their own too: one inherited from a frozen prototype cannot be assigned to.
  const setName = (target, value) =>
    defineProperty(target, "name", { __proto__: null, value, writable: true, configurable: true });

  let setPayload, errPayload;

  class ChildError extends Error {
    value;
    childId;
    failureKind;
    cancelled = false;
    #payload; // JSON text of the err that a rethrow gives

    constructor(message, options) {
      super(message, options);
      setName(this, "ChildError");
    }

    static {
      setName(this.prototype, "ChildError");
      setPayload = (error, payload) => {
        error.#payload = payload;
        return error;
      };
      errPayload = (thrown) =>
        typeof thrown === "object" && thrown !== null && #payload in thrown ? thrown.#payload : undefined;
    }
  }

  class JoinSetExhaustedError extends Error {
    code = "OBELISK_JOIN_SET_EXHAUSTED";

    constructor(message = "JoinSetEmpty: all responses processed", options = undefined) {
      super(message, options);
      setName(this, "JoinSetExhaustedError");
    }

    static {
      setName(this.prototype, "JoinSetExhaustedError");
    }
  }

  /** Returns a finished child's ok value, or throws its ChildError. */
  function childOutcome(childId, response) {
    const { result } = response;
    const text = optional(result, "value") ?? "null";
    if (result.is === "ok") return fromJson(text);

    const failureKind = result.is === "failure" ? FAILURE_KINDS[result.kind] : undefined;
    const value = optional(result, "type") === undefined ? undefined : fromJson(text);
    const cause = failureKind ?? value;
    const error = new ChildError(
      `child execution ${childId} failed${typeof cause === "string" ? `: ${cause}` : ""}`,
    );
    error.value = value;
    error.childId = childId;
    error.failureKind = failureKind;
    error.cancelled = failureKind === "cancelled";
    const projected = failureKind !== undefined && !optional(response, "err_is_unit");
    throw setPayload(error, projected ? '"execution_failed"' : text);
  }

  function cancelledDelayError(message) {
    const error = new ChildError(message);
    error.failureKind = "cancelled";
    error.cancelled = true;
    return setPayload(error, "null");
  }

  return { outcomes: { ChildError, JoinSetExhaustedError, errPayload, childOutcome, cancelledDelayError } };
}
