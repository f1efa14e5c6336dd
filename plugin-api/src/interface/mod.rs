//! Interfaces: traits whose implementations can be called from another library.
//!
//! Declare one with [`interface!`](crate::interface!), in a crate that an application and its
//! plugins share. These types can be arguments and results:
//!
//! - Integers, floats, `bool`, `()`, `String` and `Duration` are copied.
//! - A `Vec` of a fixed-size number is copied as its bytes.
//! - `&str`, and `&[T]` and `&mut [T]` where `T` is [`Pod`](crate::Pod), are lent and not copied.
//!   They can only be arguments.
//! - [`Lease`](crate::Lease), [`Context`](crate::Context), [`Buffer`](crate::Buffer),
//!   [`Image`](crate::Image) and [`Volume`](crate::Volume) cross as handles. Device memory is not
//!   copied.
//! - `Arc<dyn I>`, for another interface `I`, crosses as a handle.
//! - A serde type named in [`record!`](crate::record!) crosses as JSON.
//! - `Option`, `Vec`, pairs and triples of these, and `&` of any, cross as their parts.

mod argument;
mod value;

use std::sync::Arc;

pub use argument::Argument;
pub use value::Value;
#[doc(hidden)]
pub use value::{from_json, to_json};
pub(crate) use value::{from_postcard, to_postcard};

use crate::Result;
use crate::abi::{Object, Raw};

/// A trait declared by [`interface!`](crate::interface!), which implements this for `dyn Trait`.
pub trait Interface: Send + Sync + 'static {
    /// The name under which it is published and looked up.
    const NAME: &'static str;
    /// Its revision. Two revisions are unrelated interfaces, and one type may offer both.
    const REVISION: u32;

    /// A line for the interface, then one for each method, with the layout of every type. Two
    /// libraries compare this text, to check that they declare the interface alike.
    #[doc(hidden)]
    fn signature() -> &'static str;

    /// Decodes the arguments, calls the method with this index, and encodes its result.
    #[doc(hidden)]
    fn dispatch(&self, method: u32, arguments: &mut [Raw<'_>]) -> Result<Raw<'static>>;

    /// An implementation that forwards every call to `object`.
    #[doc(hidden)]
    fn proxy(object: Object) -> Arc<Self>;

    /// The object that this forwards to, if it is a proxy.
    #[doc(hidden)]
    fn remote(&self) -> Option<&Object>;
}

/// Declares a trait that can be implemented in one library and called from another.
///
/// Every method takes `&self` and returns a [`Result`], which also carries panics. The
/// [module's documentation](mod@crate::interface) lists the types that may cross. Looking an
/// interface up compares both sides' methods and layouts, and names the first difference.
///
/// ```
/// use gpuhost_plugin_api::{Buffer, Lease, interface};
///
/// interface! {
///     name = "photo-lab.filter", revision = 1;
///     /// Changes a picture that stays on the device.
///     pub trait Filter {
///         /// Applies the filter in place.
///         fn apply(&self, gpu: &Lease, picture: &Buffer<f32>, strength: f32) -> Result<()>;
///     }
/// }
/// ```
#[macro_export]
macro_rules! interface {
    (
        name = $name:literal, revision = $revision:literal;
        $(#[$meta:meta])*
        $vis:vis trait $trait:ident {$(
            $(#[$method_meta:meta])*
            fn $method:ident(&self $(, $arg:ident: $type:ty)* $(,)?) -> Result<$result:ty>;
        )*}
    ) => {
        $(#[$meta])*
        $vis trait $trait: Send + Sync + 'static {
            $(
                $(#[$method_meta])*
                fn $method(&self $(, $arg: $type)*) -> $crate::Result<$result>;
            )*
            #[doc(hidden)]
            fn __remote(&self) -> Option<&$crate::wire::Object> {
                None
            }
        }

        #[allow(non_camel_case_types, unused_mut, unused_variables)]
        const _: () = {
            // Numbers the methods in the order of their declaration.
            enum __Method { $($method),* }

            // The caller's side: each method encodes its arguments and calls the object.
            struct __Proxy($crate::wire::Object);

            impl $trait for __Proxy {
                $(fn $method(&self $(, $arg: $type)*) -> $crate::Result<$result> {
                    let arguments = &mut [$($crate::interface::Argument::lend($arg)?),*];
                    self.0.call(__Method::$method as u32, arguments)
                })*
                fn __remote(&self) -> Option<&$crate::wire::Object> {
                    Some(&self.0)
                }
            }

            impl $crate::interface::Interface for dyn $trait {
                const NAME: &'static str = $name;
                const REVISION: u32 = $revision;

                // Two libraries compare this text, to check that they declare the interface alike.
                fn signature() -> &'static str {
                    static TEXT: ::std::sync::OnceLock<String> = ::std::sync::OnceLock::new();
                    if let Some(text) = TEXT.get() {
                        return text;
                    }

                    // If another thread forks while this one is inside `get_or_init`, the child
                    // finds the lock taken for ever. To keep that time short, the text is made
                    // first, and `get_or_init` only stores it.
                    let mut text = format!("{} {}", $name, $revision);
                    $(
                        let arguments: &[String] =
                            &[$(<$type as $crate::interface::Argument>::layout()),*];
                        let result = <$result as $crate::interface::Value>::layout();
                        let name = stringify!($method);
                        let line = format!("\n{}({}) -> {}", name, arguments.join(", "), result);
                        text.push_str(&line);
                    )*
                    TEXT.get_or_init(|| text)
                }

                // The callee's side, with one `if` for each method. `hold` decodes each argument
                // into a local variable, from which `get` then takes or borrows it for the call.
                fn dispatch(
                    &self,
                    method: u32,
                    arguments: &mut [$crate::wire::Raw<'_>],
                ) -> $crate::Result<$crate::wire::Raw<'static>> {
                    let mut arguments = arguments.iter_mut().map(::std::mem::take);
                    $(if method == __Method::$method as u32 {
                        $(let mut $arg = <$type as $crate::interface::Argument>::hold(
                            arguments.next().unwrap_or_default(),
                        )?;)*
                        let result = $trait::$method(
                            self,
                            $(<$type as $crate::interface::Argument>::get(&mut $arg)?),*
                        )?;
                        return $crate::interface::Value::to_raw(&result);
                    })*
                    Err($crate::Error::new($crate::ErrorKind::Plugin, "no such method"))
                }

                fn proxy(object: $crate::wire::Object) -> ::std::sync::Arc<Self> {
                    ::std::sync::Arc::new(__Proxy(object))
                }

                fn remote(&self) -> Option<&$crate::wire::Object> {
                    self.__remote()
                }
            }
        };
    };
}

/// Lets types that implement serde's `Serialize` and `Deserialize` cross an [`interface!`].
///
/// They cross as JSON, so a record with `#[serde(default)]` can gain fields within a revision, and
/// its floats must be finite. The name given here is part of the interface's layout.
#[macro_export]
macro_rules! record {
    ($($type:ty),+ $(,)?) => {
        $($crate::__record!(concat!("record ", stringify!($type)); $type);)+
    };
}

/// Lets these types cross an interface as JSON, under this name in its signature.
#[doc(hidden)]
#[macro_export]
macro_rules! __record {
    ($layout:expr; $($type:ty),+) => {$(
        impl $crate::interface::Value for $type {
            fn layout() -> String {
                $layout.into()
            }
            fn to_raw<'a>(&self) -> $crate::Result<$crate::wire::Raw<'a>> {
                $crate::interface::to_json(self)
            }
            fn from_raw(raw: $crate::wire::Raw<'_>) -> $crate::Result<Self> {
                $crate::interface::from_json(raw)
            }
        }
        $crate::__by_value!([] $type);
    )+};
}
