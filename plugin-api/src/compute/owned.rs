//! The handle behind every buffer, image, program and timer.
//!
//! An id means something only within its own context. So the handle keeps that context alive, and
//! [`Owned::id_in`] refuses to give the id to any other.

use std::sync::Arc;

use super::{Context, Resource};
use crate::backend::ResourceId;
use crate::{Error, Result};

/// Something on a device, with the context that it belongs to. It is freed with the last clone.
#[derive(Clone)]
pub struct Owned {
    resource: Arc<dyn Resource>,
    pub(super) id: ResourceId,
    pub(super) context: Context,
}

crate::__crosses_as!(
    [] Owned, "Owned",
    |owned| (owned.context.clone(), owned.resource.clone()),
    |(context, resource)| Owned::new(&context, resource)
);

/// Wraps a resource so that this library's reference count includes the copies in other libraries.
///
/// In a plugin, a resource is a proxy: a stand-in that forwards calls to the host's object. When a
/// proxy is passed to another library, that library gets the host's object itself, and this
/// library's `Arc` does not count it. This wrapper is no proxy, so a copy of it does count.
struct Counted(Arc<dyn Resource>);

impl Resource for Counted {
    fn id(&self) -> Result<ResourceId> {
        self.0.id()
    }
}

impl Owned {
    /// Makes the handle of a resource that has just been made through `context`.
    pub(super) fn new(context: &Context, resource: Arc<dyn Resource>) -> Result<Self> {
        // Whoever makes resources through a `Context` value also launches the work. So a later
        // `cancel` through that value is the launcher's own, and leaves partial results readable.
        // The same must hold for `buffer.context()`. That is a clone, and needs a mark of its own.
        let own_context = context.clone();
        context.mark_as_submitter();
        own_context.mark_as_submitter();
        Ok(Owned { id: resource.id()?, resource, context: own_context })
    }

    /// Returns a handle whose clones are counted from now on, also those that are passed to other
    /// libraries. [`Owned::is_unique`] reads that count.
    pub(super) fn counted(self) -> Self {
        Owned { resource: Arc::new(Counted(self.resource)), ..self }
    }

    /// Whether no clone of this handle exists. The handle must be [counted](Owned::counted).
    pub(super) fn is_unique(&mut self) -> bool {
        Arc::get_mut(&mut self.resource).is_some()
    }

    /// Its id, for a command on `context`. Fails if it belongs to another context.
    pub(super) fn id_in(&self, context: &Context) -> Result<ResourceId> {
        if self.context == *context {
            return Ok(self.id);
        }

        // After a fault, a new lease brings a new context, while the caller may still have the old
        // one's buffers. So if either context is lost, that is the error to report.
        self.context.api().alive()?;
        context.api().alive()?;

        let from = self.context.device_id();
        let to = context.device_id();
        let message = format!("it belongs to a context on {from}, not to this one on {to}");
        let advice = "Copy it with `copy_from`, or ask for its context with `Request::prefer`.";
        Err(Error::invalid(message).with_advice(advice))
    }
}
