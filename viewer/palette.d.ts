// The type of src/profile/palette.h, which bundle.cmake turns into this module.

/** By the colour's name in lower case. */
export const PALETTE: Record<
  string,
  [meaning: string, hue: number, saturation: number, lightness: number]
>;
