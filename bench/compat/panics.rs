// Prints the cost in ns of a caught panic through ten frames that each drop a value.
use std::{panic, ptr, time::Instant};

struct Guard(u32);

impl Drop for Guard {
    fn drop(&mut self) {
        unsafe { ptr::read_volatile(&self.0) };
    }
}

#[inline(never)]
fn fall(depth: u32) {
    let _guard = Guard(depth);
    if depth == 1 {
        panic!("expected");
    }
    fall(depth - 1);
}

fn main() {
    const PANICS: u32 = 1000;
    panic::set_hook(Box::new(|_| {}));
    let mut rounds: Vec<_> = (0..21)
        .map(|_| {
            let start = Instant::now();
            for _ in 0..PANICS {
                assert!(panic::catch_unwind(|| fall(10)).is_err());
            }
            (start.elapsed() / PANICS).as_nanos()
        })
        .collect();
    rounds.sort();
    println!("{}", rounds[10]);
}
