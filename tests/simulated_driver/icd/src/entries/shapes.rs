//! The four shapes that most OpenCL calls share, as macros that write a whole entry.
//!
//! The first argument of each call is the object that it is about.

/// Calls that return a status and need nothing but the gate.
macro_rules! plain {
    ($($name:ident($subject:ident $(, $argument:ident: $kind:ty)*) $(=> $note:expr)?;)*) => {$(
        pub(super) unsafe extern "C" fn $name(
            $subject: $crate::Handle, $($argument: $kind,)*
        ) -> cl_int {
            $crate::raw::status(|| {
                $crate::gate::pass(stringify!($name), $subject)?;
                $($note;)?
                let call = $crate::pocl::real!($name);
                // SAFETY: the application's arguments, passed on unchanged.
                $crate::raw::check(unsafe { call($subject $(, $argument)*) })
            })
        }
    )*};
}

/// Calls that make an object. `=> function` makes it through `function(owner, make)`.
macro_rules! creators {
    ($($name:ident($subject:ident $(, $argument:ident: $kind:ty)*) $(=> $through:expr)?;)*) => {$(
        pub(super) unsafe extern "C" fn $name(
            $subject: $crate::Handle, $($argument: $kind,)* error: *mut cl_int,
        ) -> $crate::Handle {
            // SAFETY: the application's arguments, passed on unchanged; the object is new.
            unsafe {
                $crate::raw::deliver(error, || {
                    let owner = $crate::gate::pass(stringify!($name), $subject)?.owner;
                    let call = $crate::pocl::real!($name);
                    let make =
                        || $crate::raw::receive(|error| call($subject, $($argument,)* error));
                    $(let make = || $through(&owner, make);)?
                    Ok($crate::pocl::adopt(make()?, &owner))
                })
            }
        }
    )*};
}

/// Info queries, which PoCL answers and the simulation amends.
macro_rules! queries {
    ($($name:ident($subject:ident $(, $argument:ident: $kind:ty)*);)*) => {$(
        pub(super) unsafe extern "C" fn $name(
            $subject: $crate::Handle, $($argument: $kind,)*
            parameter: cl_uint, room: usize, value: $crate::Handle, size: *mut usize,
        ) -> cl_int {
            let owner = $crate::objects::Owner::of($subject);
            // SAFETY: the application's arguments, with buffers that `fetch` has sized.
            $crate::raw::status(|| unsafe {
                let pass = $crate::gate::pass_for(stringify!($name), owner, Some(parameter))?;
                let call = $crate::pocl::real!($name);
                let real = $crate::raw::fetch(|room, value, size| {
                    call($subject, $($argument,)* parameter, room, value, size)
                })?;
                if parameter == CL_EVENT_COMMAND_EXECUTION_STATUS
                    && real == CL_COMPLETE.to_ne_bytes()
                {
                    $crate::ordering::seen_complete($subject);
                }
                let answer = $crate::answers::adopted::amend(&pass.owner, parameter, real);
                $crate::raw::Reply::new(room, value, size).send(answer, pass.reply_size)
            })
        }
    )*};
}

/// Calls that queue a command. `=> function` lets `function(owner)` refuse it first.
macro_rules! commands {
    ($(
        $name:ident($queue:ident $(, $argument:ident: $kind:ty)*)
        $(uses { $uses:expr })? $(=> $admit:expr)?;
    )*) => {$(
        pub(super) unsafe extern "C" fn $name(
            $queue: $crate::Handle, $($argument: $kind,)*
            count: cl_uint, waits: *const $crate::Handle, event: *mut $crate::Handle,
        ) -> cl_int {
            // SAFETY: the application's arguments, passed on unchanged but for the wait list.
            $crate::raw::status(|| unsafe {
                let command =
                    super::command::Command::begin(stringify!($name), $queue, count, waits)?;
                $($admit(&command.pass.owner)?;)?
                $(let command = command.using($uses);)?
                let call = $crate::pocl::real!($name);
                command.submit(event, |count, waits| {
                    $crate::raw::check(call($queue, $($argument,)* count, waits, event))
                })
            })
        }
    )*};
}

pub(super) use {commands, creators, plain, queries};
