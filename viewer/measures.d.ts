// The types of src/profile/measures.h, which bundle.cmake turns into this module.

type Sides = Record<'after' | 'before' | 'after_variance' | 'before_variance', number>;

export function ratio(part: number, whole: number): number;
export function box_width(part: Sides, whole: Sides, byShare: boolean): number;
export function after_base(whole: Sides, byShare: boolean): number;
export function is_candidate(samples: number): boolean;
export function noise_threshold(candidates: number): number;
export function noise(part: Sides, whole: Sides, byShare: boolean): number;
export function change_fade(before: number, after: number): number;
