//! The tests are in `tests/`. This library only runs the examples of the manual.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/embedding.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/checking.md")]
struct Checking;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/placement.md")]
struct Placement;
