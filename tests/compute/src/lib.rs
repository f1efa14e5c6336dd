//! The tests are in `tests/`. This library only runs the examples of the manual.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/application.md")]
struct Application;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/checking.md")]
struct Checking;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/concurrency.md")]
struct Concurrency;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/interfaces.md")]
struct Interfaces;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/jobs.md")]
struct Jobs;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/launches.md")]
struct Launches;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/memory.md")]
struct Memory;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/placement.md")]
struct Placement;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/programs.md")]
struct Programs;
