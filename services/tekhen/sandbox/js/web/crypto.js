// Digests, HMAC and random values. The host computes them.
(library) => {
  const { Call, exchange, idl } = library;
  const { INTERNAL, bytesOf } = idl;

  const HASHES = {
    __proto__: null,
    "SHA-1": "sha1",
    "SHA-256": "sha256",
    "SHA-384": "sha384",
    "SHA-512": "sha512",
  };
  const USAGES = ["sign", "verify"];
  const RANDOM_BYTES = 65_536;

  const failure = (name, message) => new library.DOMException(message, name);
  const randomBytes = (count) => exchange(Call.RANDOM, `${count}`).bytes;

  function readAlgorithm(algorithm, supported) {
    const given = idl.isObject(algorithm) ? algorithm.name : algorithm;
    if (given === undefined) throw new TypeError(`An algorithm must be named: ${supported.join(", ")}`);
    const name = `${given}`.toUpperCase();
    if (supported.includes(name)) return name;
    throw failure("NotSupportedError", `"${given}" is not supported here, only ${supported.join(", ")}`);
  }

  const readHash = (algorithm) => readAlgorithm(algorithm, Object.keys(HASHES));

  function requireRaw(format) {
    if (idl.oneOf(format, "The format", ["raw", "jwk", "pkcs8", "spki"]) === "raw") return;
    throw failure("NotSupportedError", 'Only the format "raw" is supported');
  }

  let stateOf;

  class CryptoKey {
    #state;

    constructor(token, state) {
      idl.requireInternal(token);
      this.#state = state;
    }

    get type() {
      return "secret";
    }

    get extractable() {
      return this.#state.extractable;
    }

    get algorithm() {
      return { name: "HMAC", hash: { name: this.#state.hash }, length: 8 * this.#state.bytes.length };
    }

    get usages() {
      return [...this.#state.usages];
    }

    static {
      stateOf = (key) => {
        if (idl.isObject(key) && #state in key) return key.#state;
        throw new TypeError("The key must be a CryptoKey from importKey()");
      };
    }
  }

  function hmac(algorithm, key, usage, data) {
    readAlgorithm(algorithm, ["HMAC"]);
    const { bytes, hash, usages } = stateOf(key);
    const message = bytesOf(data, "The data");
    if (!usages.includes(usage)) throw failure("InvalidAccessError", `The key's usages lack "${usage}"`);
    return exchange(Call.SIGN, `${HASHES[hash]} ${bytes.toHex()}`, message).bytes;
  }

  const subtle = {
    async digest(algorithm, data) {
      return exchange(Call.DIGEST, HASHES[readHash(algorithm)], bytesOf(data, "The data")).bytes.buffer;
    },

    async importKey(format, keyData, algorithm, extractable, keyUsages) {
      idl.need(arguments, 5, "importKey");
      requireRaw(format);
      readAlgorithm(algorithm, ["HMAC"]);
      const hash = readHash(algorithm.hash);
      const bytes = bytesOf(keyData, "The key").slice();
      if (!idl.isObject(keyUsages)) throw new TypeError("The usages must be a list");
      const usages = [...new Set(keyUsages)];
      if (usages.length === 0 || !usages.every((usage) => USAGES.includes(usage))) {
        throw failure("SyntaxError", 'The usages of an HMAC key are "sign", "verify" or both');
      }
      if (bytes.length === 0) throw failure("DataError", "The key is empty");
      if (algorithm.length !== undefined && +algorithm.length !== 8 * bytes.length) {
        throw failure("DataError", "The key does not have the given length");
      }
      return new CryptoKey(INTERNAL, { bytes, hash, usages, extractable: Boolean(extractable) });
    },

    async exportKey(format, key) {
      requireRaw(format);
      const { bytes, extractable } = stateOf(key);
      if (!extractable) throw failure("InvalidAccessError", "The key is not extractable");
      return bytes.slice().buffer;
    },

    async sign(algorithm, key, data) {
      return hmac(algorithm, key, "sign", data).buffer;
    },

    async verify(algorithm, key, signature, data) {
      const given = bytesOf(signature, "The signature");
      const expected = hmac(algorithm, key, "verify", data);
      if (given.length !== expected.length) return false;
      // Every byte is compared, so that the time taken tells nothing of the right signature.
      let difference = 0;
      for (let i = 0; i < expected.length; i++) difference |= given[i] ^ expected[i];
      return difference === 0;
    },
  };

  const crypto = {
    subtle,

    getRandomValues(array) {
      idl.need(arguments, 1, "getRandomValues");
      if (!ArrayBuffer.isView(array) || !/int/i.test(array[Symbol.toStringTag])) {
        throw failure("TypeMismatchError", "The argument must be a typed array of integers");
      }
      if (array.byteLength > RANDOM_BYTES) {
        throw failure("QuotaExceededError", `The array is longer than ${RANDOM_BYTES} bytes`);
      }
      bytesOf(array).set(randomBytes(array.byteLength));
      return array;
    },

    randomUUID() {
      const bytes = randomBytes(16);
      bytes[6] = (bytes[6] & 0x0f) | 0x40;
      bytes[8] = (bytes[8] & 0x3f) | 0x80;
      return bytes.toHex().replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
    },
  };

  idl.brand(CryptoKey);
  return { crypto, CryptoKey };
};
