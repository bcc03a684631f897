//! Says why a kubeconfig's credential plugin gave no credentials, and what to do about it.

use std::io::ErrorKind;

use holdfast_common::text::clipped;
use kube::client::AuthError;
use kube::config::ExecConfig;

use crate::api::reply::describe;

pub(super) fn explain(error: &AuthError, plugin: Option<&ExecConfig>) -> String {
    let command = plugin
        .and_then(|it| it.command.as_deref())
        .unwrap_or_default();
    let one_line = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    match error {
        AuthError::AuthExecStart(cause) if cause.kind() == ErrorKind::NotFound => {
            let hint = plugin.and_then(|it| it.install_hint.as_deref());
            let hint = hint.map(|hint| format!(". {}", one_line(hint)));
            format!(
                "the kubeconfig's credential plugin {command} was not found: install it, or put it on the PATH{}",
                hint.unwrap_or_default()
            )
        }
        AuthError::AuthExecStart(cause) => format!(
            "cannot start the kubeconfig's credential plugin {command}: {cause}; check that it is an executable for this machine"
        ),
        // Its standard output may hold a token. Unless it is captured, its standard error is ours.
        AuthError::AuthExecRun { cmd, out } => {
            let said = match one_line(&String::from_utf8_lossy(&out.stderr)) {
                said if said.is_empty() => said,
                said => format!(": {}", clipped(&said, 1000)),
            };
            format!(
                "the kubeconfig's credential plugin {cmd} failed ({}){said}; sign in again, or run it by hand to see why",
                out.status
            )
        }
        AuthError::AuthExecParse(_) | AuthError::ExecPluginFailed => no_credentials(command),
        AuthError::ReadTokenFile(cause, path) => {
            format!("cannot read the token file {}: {cause}", path.display())
        }
        other => format!("cannot sign in: {}", describe(other)),
    }
}

pub(super) fn no_credentials(command: &str) -> String {
    format!(
        "the kubeconfig's credential plugin {command} printed no ExecCredential with a token or a certificate: check its args in the kubeconfig"
    )
}
