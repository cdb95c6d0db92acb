// Work for rustc: generic collections, at several types.
use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::hash::Hash;

fn tally<T: Ord + Hash + Clone + Debug>(mut items: Vec<T>) {
    items.sort();
    let hashed: HashMap<T, usize> = items.iter().cloned().zip(0..).collect();
    let sorted: BTreeMap<T, usize> = hashed.into_iter().collect();
    println!("{sorted:?}");
}

fn main() {
    tally(std::env::args().collect());
    tally(std::env::args().map(|word| word.len()).collect());
    tally(std::env::vars().collect());
}
