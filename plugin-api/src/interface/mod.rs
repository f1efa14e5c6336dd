//! Interfaces: traits whose implementations can be called from another library.
//!
//! Declare one with [`interface!`](crate::interface!), in a crate that an application and its
//! plugins share. These types can be arguments and results:
//!
//! | Type | Crosses as |
//! |---|---|
//! | integers, floats, `bool`, `()`, `String`, `Duration` | a copy |
//! | `&str`, `&[T]`, `&mut [T]` where `T` is [`Pod`](crate::Pod) (arguments only) | a loan, not copied |
//! | [`Lease`](crate::Lease), [`Context`](crate::Context), [`Buffer`](crate::Buffer), [`Image`](crate::Image), [`Volume`](crate::Volume) | a handle; device memory is not copied |
//! | `Vec` of a fixed-size number | a copy of its bytes |
//! | `Arc<dyn I>` for another interface `I` | a handle |
//! | a serde type named in [`record!`](crate::record!) | JSON |
//! | `Option`, `Vec`, pairs and triples of these, and `&` of any | their parts |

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

    /// A line for the interface, then one for each method, with the layout of every type.
    #[doc(hidden)]
    fn signature() -> &'static str;
    #[doc(hidden)]
    fn dispatch(&self, method: u32, arguments: &mut [Raw<'_>]) -> Result<Raw<'static>>;
    #[doc(hidden)]
    fn proxy(object: Object) -> Arc<Self>;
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
            enum __Method { $($method),* }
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

                fn signature() -> &'static str {
                    static TEXT: ::std::sync::OnceLock<String> = ::std::sync::OnceLock::new();
                    if let Some(text) = TEXT.get() {
                        return text;
                    }
                    // Not inside `get_or_init`, which a fork could leave half done in the child.
                    let text = [format!("{} {}", $name, $revision) $(, format!(
                        "{}({}) -> {}",
                        stringify!($method),
                        <[String]>::join(
                            &[$(<$type as $crate::interface::Argument>::layout()),*],
                            ", ",
                        ),
                        <$result as $crate::interface::Value>::layout(),
                    ))*].join("\n");
                    TEXT.get_or_init(|| text)
                }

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
