// Reads protobuf's wire format. The bytes are unspool's own, so they are trusted.

export class Wire {
  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
  }

  /** An unsigned varint, rounded if it is past 2^53. */
  number() {
    let byte = this.bytes[this.at++];
    if (byte < 0x80) return byte;
    let value = byte & 0x7f;
    for (let scale = 0x80; byte >= 0x80; scale *= 0x80) {
      byte = this.bytes[this.at++];
      value += (byte & 0x7f) * scale;
    }
    return value;
  }

  /** A signed varint, without its sign. */
  magnitude() {
    const start = this.at;
    const value = this.number();
    if (this.at - start < 10) return value;
    let complement = 0;
    for (let i = 8; i >= 0; i--) complement = complement * 0x80 + (~this.bytes[start + i] & 0x7f);
    return complement + 1;
  }

  /** Reads the length of a message, string or packed list, and returns where that ends. */
  end() {
    const length = this.number();
    return this.at + length;
  }

  /**
   * Visits each field up to `end`. A varint comes with its value. A length-delimited field comes
   * with its end, and the visitor may read it or leave it.
   * @param {number} end
   * @param {(field: number, valueOrEnd: number) => void} visit
   */
  fields(end, visit) {
    while (this.at < end) {
      const tag = this.number();
      const hasLength = (tag & 7) === 2;
      const value = hasLength ? this.end() : this.number();
      visit(tag >> 3, value);
      if (hasLength) this.at = value;
    }
  }

  /**
   * A message of varints, indexed by field. Those up to 5 are 0 if they are absent.
   * @param {number} end
   */
  plainFields(end) {
    /** @type {Record<number, number>} */
    const values = { 1: 0, 2: 0, 3: 0, 4: 0, 5: 0 };
    this.fields(end, (field, value) => (values[field] = value));
    return values;
  }

  /** @param {number} end */
  numbers(end) {
    const values = [];
    while (this.at < end) values.push(this.number());
    return values;
  }
}
