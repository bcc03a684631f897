//! The result of one check, and its fix.

use std::fmt;

use crate::text::printable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    /// Holdfast works, but protects less than it could. Holds the advice.
    Warn(String),
    /// Holds the fix.
    Fail(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub check: &'static str,
    pub seen: String,
    pub verdict: Verdict,
}

impl Finding {
    pub fn pass(check: &'static str, seen: impl Into<String>) -> Self {
        Self {
            check,
            seen: seen.into(),
            verdict: Verdict::Pass,
        }
    }

    pub fn warn(check: &'static str, seen: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            verdict: Verdict::Warn(advice.into()),
            ..Self::pass(check, seen)
        }
    }

    pub fn fail(check: &'static str, seen: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            verdict: Verdict::Fail(fix.into()),
            ..Self::pass(check, seen)
        }
    }

    pub fn is_failure(&self) -> bool {
        matches!(self.verdict, Verdict::Fail(_))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (word, fix) = match &self.verdict {
            Verdict::Pass => ("ok", None),
            Verdict::Warn(advice) => ("warn", Some(advice)),
            Verdict::Fail(fix) => ("FAIL", Some(fix)),
        };
        write!(f, "{word:<6}{:<14}{}", self.check, printable(&self.seen))?;
        fix.map_or(Ok(()), |fix| {
            write!(f, "\n{:>20}{}", "fix: ", printable(fix))
        })
    }
}

/// What to do about a path that does not reach the Lease. `code` is that of the reply, if any.
pub fn path_fix(code: Option<u16>, why: &str) -> &'static str {
    match code {
        Some(401) => "the token is not accepted: delete the pod, or renew the kubeconfig",
        Some(429) => "the server is shedding load: check that the FlowSchema holdfast exists",
        Some(_) => "this server, or its etcd, is in trouble: read its log",
        None if why.contains("not valid for name") => {
            "set api.tlsServerName to a name in this server's certificate"
        }
        None if why.contains("certificate") => {
            "this server's certificate must come from the CA that the agent is given"
        }
        None => {
            "start that server, or let the node through the firewall to it; if it is out of reach \
             for good, set api.discover to false or take it out of api.endpoints"
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_cannot_steer_the_terminal_or_forge_a_line() {
        let finding = Finding::fail("path", "\x1b[2J\nok    path", "\x1b[2J").to_string();
        assert!(!finding.contains('\x1b'));
        assert_eq!(finding.lines().count(), 2);
    }
}
