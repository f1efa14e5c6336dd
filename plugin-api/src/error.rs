//! The one error type: a stable kind, what happened, and what to do about it.
//!
//! What to do is kept in two forms. The *advice* is text for a terminal, and may name commands. The
//! [`Remedy`] is the same as data for a user interface, with an [`Action`] in the place of each
//! command. A [`Phrase`] is a part of a text with a key, by which an application can translate it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::remedy::advice_in_application;
use crate::{Action, Phrase, Remedy};

/// The result of anything in gpuhost that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of failure an [`Error`] is. In JSON it is a stable word, such as `no_driver`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The library through which drivers are reached is not installed.
    NoLibrary,
    /// No driver is installed, or a registered one cannot be loaded.
    NoDriver,
    /// No device is there, or none can serve the request.
    NoDevice,
    /// A driver returned an error.
    DriverError,
    /// A driver or plugin crashed while it was checked.
    Crashed,
    /// A driver, plugin or device did not answer by its deadline.
    Hung,
    /// A device reported success and returned wrong numbers.
    WrongAnswer,
    /// A device or resource is in use.
    Busy,
    /// A rule in the settings forbids it.
    Denied,
    /// The context is gone, with its programs and buffers. A new lease brings a new one.
    DeviceLost,
    /// A program does not compile; [`Error::log`] says why.
    BuildFailed,
    /// The device, or the lease's booking, has too little memory. Smaller pieces may fit.
    OutOfMemory,
    /// The call or its input is wrong, and would be wrong on another device too.
    Invalid,
    /// This device cannot do it.
    Unsupported,
    /// The caller cancelled it.
    Cancelled,
    /// The settings cannot be read or saved.
    Settings,
    /// A plugin cannot be used.
    Plugin,
    /// A plugin, or a closure of the application's, panicked.
    Panicked,
    /// A file, folder or process cannot be used.
    Io,
    /// The caller's own error, or a kind from a later release.
    #[default]
    #[serde(other)]
    Other,
}

/// A failure. It displays as its message, and any compiler's log. The alternate form, `{:#}`, adds
/// the advice.
///
/// Branch on its [`kind`](Error::kind), which is stable. The message and the advice are for people.
///
/// ```
/// # use gpuhost_plugin_api::{Error, ErrorKind};
/// let error = Error::invalid("the radius is negative").with_advice("Give 0 or more.");
///
/// assert_eq!(error.kind(), ErrorKind::Invalid);
/// assert_eq!(format!("{error}"), "the radius is negative");
/// assert_eq!(format!("{error:#}"), "the radius is negative\nGive 0 or more.");
/// ```
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Error(Box<Parts>);

/// The contents of an [`Error`]. They are boxed to keep every `Result` small.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Parts {
    kind: ErrorKind,
    message: String,
    advice: Option<String>,
    log: Option<String>,
    remedy: Option<Remedy>,
    /// The parts of the message. Empty if the message is one text with no key.
    phrases: Vec<Phrase>,
    /// The error given to [`Error::other`]. It does not cross to another library.
    #[serde(skip)]
    wrapped: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

crate::__record!("record"; Error);

impl Error {
    /// An error whose message says what happened, in lower case and without a full stop.
    ///
    /// If an application should be able to translate the message, use [`Error::phrased`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Error, ErrorKind};
    /// // Returned from a device's closure, this kind makes `run` try the next device.
    /// let error = Error::new(ErrorKind::Unsupported, "this filter needs 48 KiB of local memory");
    /// ```
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Error(Box::new(Parts { kind, message: message.into(), ..Parts::default() }))
    }

    /// An error that an end user may see, and so has a [`phrase!`](crate::phrase!) as its message.
    ///
    /// For a message that needs no translation, use [`Error::new`].
    pub fn phrased(kind: ErrorKind, phrase: Phrase) -> Self {
        let mut error = Self::new(kind, &phrase.text);
        error.0.phrases.push(phrase);
        error
    }

    /// An error of the kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of the kind [`ErrorKind::Io`], which reads "cannot `action`: `cause`".
    pub fn io(action: impl fmt::Display, cause: impl fmt::Display) -> Self {
        let detail = format!("{action}: {cause}");
        Self::phrased(ErrorKind::Io, crate::phrase!("io", "cannot {detail}", detail))
    }

    /// The error for a handle that a forked child has inherited from its parent.
    #[doc(hidden)]
    pub fn inherited(handle: &str) -> Self {
        Self::invalid(format!("this process was forked, and the {handle} belongs to its parent"))
            .with_advice("Start a new host in the child, or start the first one after the fork.")
    }

    /// Wraps an error of the caller's own. [`Error::downcast_ref`] gets it back.
    ///
    /// ```
    /// # use gpuhost_plugin_api::Error;
    /// # use std::num::ParseIntError;
    /// let error = "wide".parse::<u32>().map_err(Error::other).unwrap_err();
    /// assert!(error.downcast_ref::<ParseIntError>().is_some());
    /// ```
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let error = error.into();
        let mut wrapper = Self::new(ErrorKind::Other, error.to_string());
        wrapper.0.wrapped = Some(error.into());
        wrapper
    }

    /// Sets what to do about it, in whole sentences. This replaces any earlier advice and actions.
    ///
    /// If an application should be able to translate the advice, use [`Error::advised`].
    #[must_use]
    pub fn with_advice(mut self, advice: impl Into<String>) -> Self {
        self.0.advice = Some(advice.into());
        self.0.remedy = None;
        self
    }

    /// As [`Error::with_advice`], for advice that an end user may see. Each sentence is a
    /// [`Phrase`], so that an application can translate it.
    #[must_use]
    pub fn advised(mut self, sentences: impl IntoIterator<Item = Phrase>) -> Self {
        let phrases: Vec<_> = sentences.into_iter().collect();
        let texts: Vec<_> = phrases.iter().map(|phrase| phrase.text.as_str()).collect();
        let text = texts.join(" ");

        // The advice and the remedy start with the same text. `with_action` may later append a
        // command to the advice, while the remedy gets the action as data.
        self.0.advice = Some(text.clone());
        self.0.remedy = Some(Remedy { text, actions: Vec::new(), phrases });
        self
    }

    /// Adds a step that gpuhost can take. A sentence with the step's command is appended to the
    /// advice, so set any other advice first.
    #[must_use]
    pub fn with_action(mut self, action: impl Into<Action>) -> Self {
        let action: Action = action.into();
        let advice = format!("{} {}", self.advice().unwrap_or_default(), action.sentence());
        // The remedy is read before the advice changes, so that its text names no command.
        let mut remedy = self.remedy();
        remedy.actions.push(action);

        self.0.advice = Some(advice.trim().into());
        self.0.remedy = Some(remedy);
        self
    }

    /// Replaces its advice and its actions with those of another error.
    #[must_use]
    pub fn with_advice_of(mut self, other: &Error) -> Self {
        self.0.advice = other.0.advice.clone();
        self.0.remedy = other.0.remedy.clone();
        self
    }

    /// Adds a compiler's output.
    #[must_use]
    pub fn with_log(mut self, log: impl Into<String>) -> Self {
        self.0.log = Some(log.into());
        self
    }

    /// Puts "`subject`: " before the message.
    ///
    /// Use it for a subject that needs no translation, such as a name. For one that does, use
    /// [`Error::after`]. To add text at the end, use [`Error::because`].
    ///
    /// ```
    /// # use gpuhost_plugin_api::Error;
    /// let error = Error::invalid("it has no pixels").about("holiday.png");
    /// assert_eq!(error.message(), "holiday.png: it has no pixels");
    /// ```
    #[must_use]
    pub fn about(self, subject: impl fmt::Display) -> Self {
        self.after(Phrase::verbatim(&subject.to_string()))
    }

    /// As [`Error::about`], for words that an end user may see. The subject is a [`Phrase`], so
    /// that an application can translate it.
    #[must_use]
    pub fn after(mut self, subject: Phrase) -> Self {
        let mut phrases = self.phrases();
        self.0.message = format!("{}: {}", subject.text, self.0.message);
        phrases.insert(0, subject);
        self.0.phrases = phrases;
        self
    }

    /// Puts ": " and the message of `cause` after its own.
    ///
    /// The kind and the advice of `cause` are not taken over. To keep those, call [`Error::about`]
    /// on the cause instead.
    #[must_use]
    pub fn because(mut self, cause: &Error) -> Self {
        self.0.phrases = [self.phrases(), cause.phrases()].concat();
        self.0.message = format!("{}: {}", self.0.message, cause.message());
        self
    }

    /// Adds `--app` to the `gpuhost` commands in its advice, so that they act on the settings of
    /// this application when they are pasted into a terminal.
    #[doc(hidden)]
    #[must_use]
    pub fn in_application(mut self, application: &str) -> Self {
        self.0.advice = self.advice().map(|advice| advice_in_application(advice, application));
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// What sort of failure it is.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Context, ErrorKind, Result};
    /// # fn example(gpu: &Context, len: usize) -> Result<()> {
    /// let tile = match gpu.buffer::<f32>(len) {
    ///     Err(error) if error.kind() == ErrorKind::OutOfMemory => gpu.buffer(len / 2)?,
    ///     result => result?,
    /// };
    /// # Ok(())
    /// # }
    /// ```
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What happened.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The parts of its message, to translate. Join them with a colon and a space.
    pub fn phrases(&self) -> Vec<Phrase> {
        Phrase::or_verbatim(&self.0.phrases, &self.0.message)
    }

    /// What to do about it, as text for a terminal or a log.
    ///
    /// A user interface that offers buttons or translations uses [`Error::remedy`] instead.
    pub fn advice(&self) -> Option<&str> {
        self.0.advice.as_deref()
    }

    /// Its advice as data, for a user interface. For plain text, use [`Error::advice`].
    pub fn remedy(&self) -> Remedy {
        let mut remedy = match &self.0.remedy {
            Some(remedy) => remedy.clone(),
            // Advice that was set as plain text has no remedy stored, so one is made of that text.
            None => Remedy { text: self.advice().unwrap_or_default().into(), ..Remedy::default() },
        };
        // A text that has no phrases becomes one phrase, which is shown untranslated.
        remedy.phrases = Phrase::or_verbatim(&remedy.phrases, &remedy.text);
        remedy
    }

    /// The compiler's output, after a failed build.
    pub fn log(&self) -> Option<&str> {
        self.0.log.as_deref()
    }

    /// The error given to [`Error::other`], unless it has crossed from another library.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.wrapped.as_deref()?.downcast_ref()
    }
}

/// The message, and then any compiler's log. The alternate form, `{:#}`, adds the advice.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())?;
        if let Some(log) = self.log() {
            write!(f, "\n{}", log.trim_end())?;
        }
        if f.alternate()
            && let Some(advice) = self.advice()
        {
            write!(f, "\n{advice}")?;
        }
        Ok(())
    }
}

/// `main` and `unwrap` print this form, so it is written for people: the kind, the message and the
/// advice.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self:#}", self.kind())
    }
}

impl std::error::Error for Error {}

/// Two errors are equal when they have the same kind and the same message.
impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        self.kind() == other.kind() && self.message() == other.message()
    }
}
