//! The one error of a call to the API.

use std::fmt;
use std::time::Duration;

use crate::retry::{Failure, FailureClass};
use crate::text::clipped;

const MAX_MESSAGE_CHARS: usize = 300;

/// A call that was refused, or that got no usable reply.
#[derive(Clone, Debug, Default, PartialEq, thiserror::Error)]
pub struct ApiError {
    /// `None` if no reply came.
    pub code: Option<u16>,
    /// Such as `Conflict`. Empty unless an API server itself answered, as opposed to a proxy.
    pub reason: String,
    pub message: String,
    pub causes: Vec<Cause>,
    /// The object that the reply is about. It need not be the one that was asked for.
    pub subject: Option<Subject>,
    /// As the server asked. [`crate::client::retry_after`] turns it into a wait.
    pub retry_after: Option<Duration>,
    /// Offered with a 410 to a paged list: it goes on from the same key, in a newer snapshot.
    pub continue_token: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub reason: String,
    pub message: String,
}

/// The `kind` and `name` in the details of a Status.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    /// The resource, such as `pods`.
    pub resource: String,
    pub name: String,
}

impl ApiError {
    pub fn without_reply(message: impl ToString) -> Self {
        Self {
            message: message.to_string(),
            ..Self::default()
        }
    }

    pub fn with_code(code: u16, message: impl ToString) -> Self {
        Self {
            code: Some(code),
            ..Self::without_reply(message)
        }
    }

    pub fn class(&self) -> FailureClass {
        let reasons = self.causes.iter().map(|cause| cause.reason.as_str());
        self.code.map_or(FailureClass::TryAgain, |code| {
            FailureClass::of_api_reply(code, reasons)
        })
    }

    pub fn cause(&self, reason: &str) -> Option<&Cause> {
        self.causes.iter().find(|cause| cause.reason == reason)
    }

    /// An API server says that the object does not exist. A proxy's 404 does not count.
    pub fn is_not_found(&self) -> bool {
        self.reason == "NotFound"
    }

    /// An API server says that this very object does not exist.
    pub fn says_gone(&self, resource: &str, name: &str) -> bool {
        let is_about_it = |it: &Subject| it.resource == resource && it.name == name;
        self.is_not_found() && self.subject.as_ref().is_some_and(is_about_it)
    }

    /// An API server says that the object has changed since it was read.
    pub fn is_conflict(&self) -> bool {
        self.reason == "Conflict"
    }

    /// A server or a proxy is overloaded, starting or stopping, and may soon take the same call.
    pub fn is_busy(&self) -> bool {
        matches!(self.code, Some(429 | 503 | 504))
    }

    /// Somebody else changed or removed the object first.
    pub fn lost_a_race(&self) -> bool {
        matches!(self.code, Some(404 | 409))
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&clipped(&self.message, MAX_MESSAGE_CHARS))?;
        self.code.map_or(Ok(()), |code| write!(f, " (HTTP {code})"))
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        let message = clipped(&error.message, MAX_MESSAGE_CHARS);
        Self {
            class: error.class(),
            retry_after: error.retry_after,
            message: match error.code {
                Some(code) => format!("HTTP {code}: {message}"),
                None => message,
            },
        }
    }
}
