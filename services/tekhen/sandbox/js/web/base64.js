(library) => {
  const { need } = library.idl;
  // Characters become arguments, which take up stack.
  const PIECE = 2048;

  const invalid = (message) => new library.DOMException(message, "InvalidCharacterError");

  function btoa(data) {
    need(arguments, 1, "btoa");
    const text = `${data}`;
    if (/[^\0-\xff]/.test(text)) throw invalid("The text holds a character above U+00FF");
    const bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    return bytes.toBase64();
  }

  function atob(data) {
    need(arguments, 1, "atob");
    const encoded = `${data}`;
    let bytes;
    try {
      bytes = Uint8Array.fromBase64(encoded);
    } catch {
      throw invalid("The text is not valid base64");
    }
    let text = "";
    for (let at = 0; at < bytes.length; at += PIECE) {
      text += String.fromCharCode.apply(undefined, bytes.subarray(at, at + PIECE));
    }
    return text;
  }

  return { atob, btoa };
};
