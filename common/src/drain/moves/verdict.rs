//! What a failed eviction means.

use std::time::Duration;

use crate::drain::protocol::RefusalKind;
use crate::k8s::ApiError;
use crate::retry::FailureClass;

/// An eviction that certainly did not happen.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub waiting_for: String,
    pub retry_after: Option<Duration>,
}

pub enum Verdict {
    /// The namespace's deletion will remove the pod.
    NamespaceTerminating,
    /// Nothing happened, and the pod may be gone. A 404 can also be a proxy's, or about a budget.
    PodInDoubt,
    Refused(Refusal),
    /// It may have happened, or may happen yet.
    Unknown,
}

impl Verdict {
    pub fn of(error: &ApiError) -> Self {
        let refused = |kind, waiting_for| {
            Self::Refused(Refusal {
                kind,
                waiting_for,
                retry_after: error.retry_after,
            })
        };
        let says = |phrase| error.message.contains(phrase);
        let denied = || {
            refused(
                RefusalKind::Denied,
                format!("permission to evict it: {error}"),
            )
        };
        if error.cause("NamespaceTerminating").is_some() {
            return Self::NamespaceTerminating;
        }
        if let Some(cause) = error.cause("DisruptionBudget") {
            // A budget whose status lags asks for 10 s, but its controller takes milliseconds.
            let waiting_for = format!("its disruption budget: {}", cause.message);
            let kind = RefusalKind::Budget;
            return Self::Refused(Refusal {
                kind,
                waiting_for,
                retry_after: None,
            });
        }
        match error.code {
            _ if says("admission webhook") || says("failed calling webhook") => denied(),
            Some(404 | 409) => Self::PodInDoubt,
            Some(429) => refused(
                RefusalKind::Overload,
                format!("an overloaded API server: {error}"),
            ),
            Some(500) if says("more than one PodDisruptionBudget") => refused(
                RefusalKind::OverlappingBudgets,
                "a single disruption budget: several overlap".into(),
            ),
            Some(401) => denied(),
            _ if error.class() == FailureClass::Permanent => denied(),
            _ => Self::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::Cause;

    fn verdict(code: u16, message: &str, cause: Option<&str>) -> Verdict {
        let cause = cause.map(|reason| Cause {
            reason: reason.into(),
            message: String::new(),
        });
        Verdict::of(&ApiError {
            causes: cause.into_iter().collect(),
            ..ApiError::with_code(code, message)
        })
    }

    #[test]
    fn each_refusal_has_its_kind() {
        for (kind, code, message, cause) in [
            (RefusalKind::Budget, 429, "", Some("DisruptionBudget")),
            (RefusalKind::Overload, 429, "Too many requests", None),
            (
                RefusalKind::OverlappingBudgets,
                500,
                "has more than one PodDisruptionBudget",
                None,
            ),
            (RefusalKind::Denied, 400, "name in URL does not match", None),
            (RefusalKind::Denied, 401, "Unauthorized", None),
            (RefusalKind::Denied, 403, "forbidden", None),
            (
                RefusalKind::Denied,
                429,
                "admission webhook denied the request",
                None,
            ),
            (RefusalKind::Denied, 500, "failed calling webhook", None),
        ] {
            let verdict = verdict(code, message, cause);
            assert!(
                matches!(verdict, Verdict::Refused(it) if it.kind == kind),
                "{code} {message}"
            );
        }
    }

    #[test]
    fn other_replies_are_no_refusal() {
        assert!(matches!(
            verdict(403, "", Some("NamespaceTerminating")),
            Verdict::NamespaceTerminating
        ));
        assert!(matches!(verdict(404, "", None), Verdict::PodInDoubt));
        assert!(matches!(verdict(409, "", None), Verdict::PodInDoubt));
        assert!(matches!(
            verdict(500, "etcdserver: timed out", None),
            Verdict::Unknown
        ));
        assert!(matches!(verdict(504, "", None), Verdict::Unknown));
        assert!(matches!(
            Verdict::of(&ApiError::without_reply("reset")),
            Verdict::Unknown
        ));
    }
}
