//! How an application tells a right result from a wrong one.

/// Takes the device's result and then software's, and returns whether they match.
type Comparison<'a, T> = Box<dyn FnMut(&T, &T) -> bool + Send + 'a>;
/// Takes the device's result, and returns whether it passes.
type Test<'a, T> = Box<dyn FnMut(&T) -> bool + Send + 'a>;

/// A way to compare two results, a cheap test of one, or both.
///
/// A comparison runs the software version too, so it is made for some jobs only. A test runs for
/// every job. See [`Services::run_checked`](crate::Services::run_checked).
///
/// ```
/// # use gpuhost_plugin_api::{Checker, Tolerance};
/// // Compare with software now and then, and check every result's range.
/// let checker = Checker::<Vec<f32>>::within::<f32>(Tolerance::new(1e-6, 1e-4))
///     .and_testing(|pixels| pixels.iter().all(|pixel| (0.0..=1.0).contains(pixel)));
/// ```
#[must_use]
pub struct Checker<'a, T: ?Sized> {
    pub(crate) comparison: Option<Comparison<'a, T>>,
    pub(crate) test: Option<Test<'a, T>>,
}

impl<'a, T: ?Sized> Checker<'a, T> {
    /// A result must equal software's. For floats, use [`Checker::within`].
    pub fn equal() -> Self
    where
        T: PartialEq,
    {
        Self::comparing(|device, software| device == software)
    }

    /// Each float of a result must be within `tolerance` of software's. For integers, which must
    /// match exactly, use [`Checker::equal`].
    pub fn within<F: Copy + Into<f64>>(tolerance: Tolerance) -> Self
    where
        T: AsRef<[F]>,
    {
        Self::comparing(move |device, software| {
            tolerance.accepts(device.as_ref(), software.as_ref())
        })
    }

    /// A comparison of your own. `matches` gets the device's result and then software's.
    ///
    /// ```
    /// # use gpuhost_plugin_api::Checker;
    /// // Rounding may change a count by one.
    /// let checker = Checker::<u32>::comparing(|device, software| device.abs_diff(*software) <= 1);
    /// ```
    pub fn comparing(matches: impl FnMut(&T, &T) -> bool + Send + 'a) -> Self {
        Checker { comparison: Some(Box::new(matches)), test: None }
    }

    /// Only a test, for work whose software version would take too long to run beside it.
    ///
    /// To have a test as well as a comparison, use [`Checker::and_testing`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::Checker;
    /// let checker = Checker::<Vec<u32>>::testing(|values| values.is_sorted());
    /// ```
    pub fn testing(passes: impl FnMut(&T) -> bool + Send + 'a) -> Self {
        Checker { comparison: None, test: Some(Box::new(passes)) }
    }

    /// Adds a test to a comparison, and replaces any earlier test. For a test alone, use
    /// [`Checker::testing`].
    pub fn and_testing(self, passes: impl FnMut(&T) -> bool + Send + 'a) -> Self {
        Checker { test: Some(Box::new(passes)), ..self }
    }
}

impl<T: ?Sized> std::fmt::Debug for Checker<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Checker").finish_non_exhaustive()
    }
}

/// How far a device's float may be from software's.
///
/// ```
/// # use gpuhost_plugin_api::Tolerance;
/// let one_percent = Tolerance::new(0.0, 0.01);
/// assert!(one_percent.accepts(&[100.5f32], &[100.0]));
/// assert!(!one_percent.accepts(&[102.0f32], &[100.0]));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    absolute: f64,
    relative: f64,
}

impl Tolerance {
    /// Allows a difference of `absolute`, plus `relative` times the size of software's value.
    ///
    /// Values near zero need the absolute part, because rounding alone can change their sign.
    pub const fn new(absolute: f64, relative: f64) -> Self {
        Tolerance { absolute, relative }
    }

    /// Whether the two have the same length, and each value is close to its counterpart.
    ///
    /// NaN is close only to NaN, and an infinity only to itself.
    pub fn accepts<F: Copy + Into<f64>>(self, device: &[F], software: &[F]) -> bool {
        let is_close = |(&got, &wanted): (&F, &F)| self.is_close(got.into(), wanted.into());
        device.len() == software.len() && device.iter().zip(software).all(is_close)
    }

    /// Whether the device's value, `got`, is within the tolerance of software's, `wanted`.
    ///
    /// NaN and the infinities are dealt with first. The formula would refuse NaN for NaN, and would
    /// allow an infinite difference from an infinity.
    fn is_close(self, got: f64, wanted: f64) -> bool {
        if wanted.is_nan() {
            got.is_nan()
        } else if wanted.is_infinite() {
            got == wanted
        } else {
            (got - wanted).abs() <= self.absolute + self.relative * wanted.abs()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_close_within_both_tolerances_and_special_values_only_to_themselves() {
        let is_close = |got: f32, wanted| Tolerance::new(0.01, 0.1).accepts(&[got], &[wanted]);
        assert!(is_close(109.0, 100.0) && !is_close(111.0, 100.0));
        assert!(is_close(-0.004, 0.004) && !is_close(0.02, 0.0));
        let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX];
        for (i, got) in special.into_iter().enumerate() {
            for (j, wanted) in special.into_iter().enumerate() {
                assert_eq!(is_close(got, wanted), i == j, "{got} and {wanted}");
            }
        }
        assert!(!Tolerance::new(1.0, 1.0).accepts(&[1.0f64], &[1.0, 1.0]));
    }
}
