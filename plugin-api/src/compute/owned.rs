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
/// In a plugin, a resource is a proxy of the host's. A proxy is unwrapped on its way to another
/// library, so a copy there would not refer to this library's `Arc`. This wrapper is no proxy, and
/// so is never unwrapped.
struct Counted(Arc<dyn Resource>);

impl Resource for Counted {
    fn id(&self) -> Result<ResourceId> {
        self.0.id()
    }
}

impl Owned {
    pub(super) fn new(context: &Context, resource: Arc<dyn Resource>) -> Result<Self> {
        // A clone does not inherit the mark, so both handles are marked.
        let own_context = context.clone();
        context.mark_as_submitter();
        own_context.mark_as_submitter();
        Ok(Owned { id: resource.id()?, resource, context: own_context })
    }

    /// Starts a new count of this handle's clones, which includes those in other libraries.
    /// [`Owned::is_unique`] relies on it.
    pub(super) fn counted(self) -> Self {
        Owned { resource: Arc::new(Counted(self.resource)), ..self }
    }

    /// Whether no clone of this handle exists. The handle must be [counted](Owned::counted).
    pub(super) fn is_unique(&mut self) -> bool {
        Arc::get_mut(&mut self.resource).is_some()
    }

    /// Its id, if it can be used with `context`.
    pub(super) fn id_in(&self, context: &Context) -> Result<ResourceId> {
        if self.context == *context {
            return Ok(self.id);
        }

        // If either context is lost, that is the better explanation of the mismatch.
        self.context.api().alive()?;
        context.api().alive()?;

        let from = self.context.device_id();
        let to = context.device_id();
        let message = format!("it belongs to a context on {from}, not to this one on {to}");
        let advice = "Copy it with `copy_from`, or ask for its context with `Request::prefer`.";
        Err(Error::invalid(message).with_advice(advice))
    }
}
