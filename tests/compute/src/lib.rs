//! The tests are in `tests/`. This library only runs the examples of the manual.
