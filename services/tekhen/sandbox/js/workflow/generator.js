// An execution's random values. Replay compares them with history, so the sequence is a stored format.
(parts) => {
  "use strict";
  const { builtins } = parts;
  const { BigInt, imul, trunc } = builtins;

  const ALPHANUMERIC = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
  const CROCKFORD = "0123456789ABCDEFGHJKMNPQRSTVWXYZ";
  const U64_COUNT = 1n << 64n;

  const rotate = (word, bits) => (word << bits) | (word >>> (32 - bits));

  /** xoshiro128** by Blackman and Vigna, seeded with four 32-bit words. */
  class Generator {
    #a;
    #b;
    #c;
    #d;

    constructor(seed) {
      this.#a = seed[0];
      this.#b = seed[1];
      this.#c = seed[2];
      this.#d = seed[3];
    }

    #word() {
      const word = imul(rotate(imul(this.#b, 5), 7), 9) >>> 0;
      const shifted = this.#b << 9;
      this.#c ^= this.#a;
      this.#d ^= this.#b;
      this.#b ^= this.#c;
      this.#a ^= this.#d;
      this.#c ^= shifted;
      this.#d = rotate(this.#d, 11);
      return word;
    }

    /** A BigInt in [min, max]. Draws from the uneven top of the 64 bits are rejected, to avoid bias. */
    between(min, max) {
      const span = max - min + 1n;
      const evenCount = U64_COUNT - (U64_COUNT % span);
      for (;;) {
        const draw = (BigInt(this.#word()) << 32n) | BigInt(this.#word());
        if (draw < evenCount) return min + (draw % span);
      }
    }

    alphanumeric(length) {
      let text = "";
      while (text.length < length) {
        const index = this.#word() >>> 26;
        if (index < ALPHANUMERIC.length) text += ALPHANUMERIC[index];
      }
      return text;
    }

    ulid(timeMs) {
      let text = "";
      for (let rest = timeMs; text.length < 10; rest = trunc(rest / 32)) text = CROCKFORD[rest % 32] + text;
      while (text.length < 26) text += CROCKFORD[this.#word() >>> 27];
      return text;
    }
  }

  return { Generator };
}
