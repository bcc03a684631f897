//! How the commands reach the cluster, beside the real kubectl.
//!
//! The proxy, the OIDC issuer and the credential plugins are stand-ins.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_tests::drain::side_by_side;
use holdfast_tests::lab::{self, Ca, Identity, Lab, Proxy, Spec, holdfast_binary};
use holdfast_tests::programs::Program;
use holdfast_tests::says;
use serde_json::{Value, json};
use tokio::time::timeout;

/// How the API server names a user who has signed in, but has no rights.
const GUEST: &str = "User \"system:serviceaccount:people:guest\" cannot";

#[test]
fn the_commands_connect_as_kubectl_does() -> Result<()> {
    lab::sandboxed(async || {
        let lab = Lab::start(Spec::default()).await?;
        let user = User {
            token: lab.token(&Identity::new("people", "guest")).await?,
            ca: path(lab.write("ca.crt", lab.ca_pem(Ca::First))?),
            v1: lab.v1_certificate("micro", "system:masters")?,
            lab: &lab,
        };
        side_by_side([
            Box::pin(with_flags(&user)),
            Box::pin(through_a_proxy(&user)),
            Box::pin(with_a_v1_certificate(&user)),
            Box::pin(with_a_plugin(&user)),
            Box::pin(with_oidc(&user)),
        ])
        .await
    })
}

fn path(path: std::path::PathBuf) -> String {
    path.display().to_string()
}

struct User<'a> {
    lab: &'a Lab,
    token: String,
    ca: String,
    /// An administrator's certificate and key.
    v1: String,
}

type Env<'a> = &'a [(&'a str, &'a str)];

impl User<'_> {
    fn server(&self) -> String {
        self.lab.server(0).link().url()
    }

    /// Its context, cluster and user are all called `name`.
    fn kubeconfig(&self, name: &str, mut cluster: Value, user: Value) -> Result<String> {
        let fields = cluster.as_object_mut().unwrap();
        fields.entry("server").or_insert(self.server().into());
        fields.insert("certificate-authority".into(), self.ca.clone().into());
        let content = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": name, "cluster": cluster }],
            "users": [{ "name": name, "user": user }],
            "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
            "current-context": name,
        });
        let file = format!("kubeconfigs/{name}");
        self.lab.write(&file, content.to_string()).map(path)
    }

    fn guest(&self, name: &str, cluster: Value) -> Result<String> {
        self.kubeconfig(name, cluster, json!({ "token": self.token }))
    }

    /// Returns "success", or the complaint.
    async fn run(&self, mut command: Command, line: &str, env: Env<'_>) -> Result<String> {
        command.args(line.split_whitespace()).env_clear();
        command.env("HOME", self.lab.directory().join("home"));
        command.envs(env.iter().copied());
        let output = tokio::process::Command::from(command)
            .kill_on_drop(true)
            .output();
        let output = timeout(Duration::from_secs(60), output).await??;
        Ok(match output.status.success() {
            true => "success".into(),
            false => String::from_utf8(output.stderr)?,
        })
    }

    async fn holdfast(&self, line: &str, env: Env<'_>) -> Result<String> {
        self.run(Command::new(holdfast_binary()?), line, env).await
    }

    async fn kubectl(&self, line: &str, env: Env<'_>) -> Result<String> {
        self.run(Program::Kubectl.command()?, line, env).await
    }

    /// Lists the nodes with kubectl, and with the flags before and after Holdfast's command.
    async fn expect(&self, flags: &str, env: Env<'_>, phrase: &str) -> Result<()> {
        let said = [
            self.kubectl(&format!("{flags} get --raw /api/v1/nodes"), env)
                .await?,
            self.holdfast(&format!("{flags} cleanup --dry-run"), env)
                .await?,
            self.holdfast(&format!("cleanup --dry-run {flags}"), env)
                .await?,
        ];
        ensure!(
            said.iter().all(|text| text.contains(phrase)),
            "{flags} with {env:?} should give {phrase:?}, not {said:#?}"
        );
        Ok(())
    }
}

async fn with_flags(user: &User<'_>) -> Result<()> {
    let (server, token, ca) = (user.server(), &user.token, &user.ca);
    let closed = lab::unused_address();
    let guest = user.guest("guest", json!({}))?;
    let down = user.guest("down", json!({ "server": format!("https://{closed}") }))?;
    let (admin, missing) = (
        user.lab.admin_kubeconfig().display(),
        user.lab.directory().join("missing"),
    );
    let missing = missing.display();
    let files = format!("{missing}:{admin}::{guest}:{down}");
    let env = [("KUBECONFIG", files.as_str())];
    for (flags, phrase) in [
        ("", "success"),
        ("--context= --request-timeout=30 -n holdfast", "success"),
        ("--context guest", GUEST),
        ("--context down --context guest", GUEST),
        ("--user guest", GUEST),
        ("--cluster down", "refused"),
        ("--context nowhere", "nowhere"),
        ("--user nobody", "nobody"),
        ("--as jane", "User \"jane\" cannot"),
        (
            "--as jane --as-uid 7 --as-group system:masters --as-group b",
            "success",
        ),
        ("--tls-server-name wrong.test", "wrong.test"),
        (
            "--tls-server-name wrong.test --insecure-skip-tls-verify",
            "success",
        ),
        (&format!("--context down --server {server}"), GUEST),
        (&format!("--kubeconfig {guest}"), GUEST),
        (&format!("--kubeconfig {missing}"), &missing.to_string()),
    ] {
        user.expect(flags, &env, phrase).await?;
    }
    let alone = format!("-s {server} --token {token} --certificate-authority {ca}");
    user.expect(&alone, &[], GUEST).await?;
    says!(
        user.holdfast("cleanup", &[]).await?,
        ".kube/config",
        "set KUBECONFIG"
    );
    let line = "cleanup --context guest --token wrong";
    says!(user.holdfast(line, &env).await?, "Unauthorized");
    says!(
        user.holdfast("cleanup --as-group a", &env).await?,
        "add --as"
    );

    let stalled = user.lab.link_to(user.lab.server(0).address())?;
    stalled.stall();
    let line = format!("drain a --request-timeout=1s --server {}", stalled.url());
    says!(user.holdfast(&line, &env).await?, "no reply in 1s");
    Ok(())
}

async fn through_a_proxy(user: &User<'_>) -> Result<()> {
    let target = user.lab.server(0).address();
    let proxy = Proxy::start(target).await?;
    let (bare, host) = (proxy.address.to_string(), target.ip().to_string());
    let (http, socks) = (format!("http://{bare}"), format!("socks5://{bare}"));
    let with_password = format!("http://me:p%40ss@{bare}");
    let plain = user.guest("plain", json!({}))?;
    let proxied = user.guest("proxied", json!({ "proxy-url": http }))?;
    let loopback = json!({ "server": user.lab.link_to(target)?.url() });
    let loopback = user.guest("loopback", loopback)?;
    let connect = format!("CONNECT {target} ");
    let cases: [(&str, Env, Option<&str>); 9] = [
        (&proxied, &[], Some(&connect)),
        (&proxied, &[("NO_PROXY", "*")], Some(&connect)),
        (&plain, &[("HTTPS_PROXY", &http)], Some(&connect)),
        (&plain, &[("https_proxy", &bare)], Some(&connect)),
        (
            &plain,
            &[("HTTPS_PROXY", &with_password)],
            Some("Basic bWU6cEBzcw=="),
        ),
        (&plain, &[("HTTPS_PROXY", &socks)], Some("SOCKS5")),
        (&plain, &[("HTTPS_PROXY", &http), ("no_proxy", &host)], None),
        (&plain, &[("HTTP_PROXY", &http), ("ALL_PROXY", &http)], None),
        (&loopback, &[("HTTPS_PROXY", &http)], None),
    ];
    for (file, env, tunnel) in cases {
        user.expect(&format!("--kubeconfig {file}"), env, GUEST)
            .await?;
        let requests = proxy.take_requests();
        assert_eq!(requests.len(), tunnel.map_or(0, |_| 3), "{env:?}");
        for request in requests {
            says!(request, tunnel.unwrap());
        }
    }
    let closed = lab::unused_address().to_string();
    let env = [
        ("KUBECONFIG", &*plain),
        ("HTTPS_PROXY", &format!("http://me:secret@{closed}")),
    ];
    let complaint = user.holdfast("cleanup", &env).await?;
    says!(complaint, &format!("through the proxy {closed}"), "refused");
    assert!(!complaint.contains("secret"), "{complaint}");
    Ok(())
}

async fn with_a_v1_certificate(user: &User<'_>) -> Result<()> {
    let lab = user.lab;
    let pem = path(lab.write("v1.pem", &user.v1)?);
    let login = |key: &str| json!({ "client-certificate": pem, "client-key": key });
    let file = user.kubeconfig("v1", json!({}), login(&pem))?;
    user.expect(&format!("--kubeconfig {file}"), &[], "success")
        .await?;

    // The agent answers the drain only if it can sign in.
    let node = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "micro" } });
    lab.apply(&node.to_string()).await?;
    let mut agent = Command::new(holdfast_binary()?);
    agent.args([
        "--kubeconfig",
        &file,
        "run",
        "--node-name=micro",
        "--state-dir",
    ]);
    agent.arg(lab.directory().join("micro"));
    lab.spawn("agent", agent)?;
    says!(
        user.holdfast("drain micro", &[("KUBECONFIG", &file)])
            .await?,
        "success"
    );

    let other = path(lab.write("other.pem", lab.v1_certificate("other", "none")?)?);
    let file = user.kubeconfig("mixed", json!({}), login(&other))?;
    let complaint = user.holdfast("cleanup", &[("KUBECONFIG", &file)]).await?;
    says!(
        complaint,
        "the client key does not belong to the client certificate"
    );
    Ok(())
}

async fn with_a_plugin(user: &User<'_>) -> Result<()> {
    const API_VERSION: &str = "client.authentication.k8s.io/v1";
    let prints = |status: Value| {
        let reply =
            json!({ "apiVersion": API_VERSION, "kind": "ExecCredential", "status": status });
        format!("printf %s '{reply}'")
    };
    let plugin = |name: &str, command: &str, script: &str, mode: &str| {
        let exec = json!({
            "apiVersion": API_VERSION,
            "command": command,
            "args": ["-c", script],
            "interactiveMode": mode,
            "installHint": "Get it from\nyour administrator.",
        });
        let file = user.kubeconfig(name, json!({}), json!({ "exec": exec }))?;
        anyhow::Ok(format!("--kubeconfig {file}"))
    };
    let runs = user.lab.directory().join("runs");
    let counted = format!(
        "echo >> {}; {}",
        runs.display(),
        prints(json!({ "token": user.token }))
    );
    user.expect(&plugin("token", "/bin/sh", &counted, "Never")?, &[], GUEST)
        .await?;
    assert_eq!(
        fs::read_to_string(&runs)?.len(),
        3,
        "it runs once for each command"
    );

    let admin = fs::read_to_string(user.lab.directory().join("keys/admin.pem"))?;
    let (certificate, key) = admin.split_at(admin.find("-----BEGIN PRIVATE").unwrap());
    let script = prints(json!({ "clientCertificateData": certificate, "clientKeyData": key }));
    user.expect(
        &plugin("certificate", "/bin/sh", &script, "Never")?,
        &[],
        "success",
    )
    .await?;

    let fails = "echo secret; echo the session has expired >&2; exit 3";
    let marker = path(user.lab.directory().join("has-run"));
    let expired = prints(json!({ "token": "old", "expirationTimestamp": "2001-01-01T00:00:00Z" }));
    let fails_later = format!("if test -e {marker}; then {fails}; fi; : > {marker}; {expired}");
    let failure = [
        "/bin/sh failed (exit status: 3)",
        "session has expired",
        "sign in again",
    ];
    for (command, script, mode, phrases) in [
        (
            "no-such-plugin",
            "",
            "Never",
            [
                "no-such-plugin was not found",
                "install it",
                "Get it from your",
            ],
        ),
        ("/bin/sh", fails, "Never", failure),
        ("/bin/sh", fails, "IfAvailable", failure),
        ("/bin/sh", &fails_later, "Never", failure),
        (
            "/bin/sh",
            "echo secret",
            "Never",
            ["/bin/sh", "no ExecCredential", "check its args"],
        ),
    ] {
        let line = format!("drain a {}", plugin("failing", command, script, mode)?);
        let complaint = user.holdfast(&line, &[]).await?;
        says!(complaint, phrases[0], phrases[1], phrases[2]);
        assert!(
            !complaint.contains("secret") && !complaint.contains('{'),
            "{complaint}"
        );
    }
    Ok(())
}

/// The ID token is a ServiceAccount's, so that the real API server takes it.
async fn with_oidc(user: &User<'_>) -> Result<()> {
    // Its claims are {"exp":1}.
    const EXPIRED: &str = "e30.eyJleHAiOjF9.e30";
    let settings = json!({
        "idp-issuer-url": user.lab.start_issuer(user.token.clone()).await?,
        "idp-certificate-authority": user.ca,
        "client-id": "cli",
        "id-token": EXPIRED,
        "refresh-token": "refresh-0",
    });
    let login = json!({ "auth-provider": { "name": "oidc", "config": settings } });
    let file = user.kubeconfig("oidc", json!({}), login.clone())?;
    fs::set_permissions(&file, Permissions::from_mode(0o600))?;
    let env = [("KUBECONFIG", file.as_str())];
    for _ in 0..2 {
        says!(user.holdfast("cleanup", &env).await?, GUEST);
        says!(fs::read_to_string(&file)?, "refresh-1", &user.token);
    }
    assert_eq!(fs::metadata(&file)?.permissions().mode() & 0o777, 0o600);

    // kubectl carries on from the saved refresh token.
    fs::write(
        &file,
        fs::read_to_string(&file)?.replace(&user.token, EXPIRED),
    )?;
    user.expect("", &env, GUEST).await?;
    says!(fs::read_to_string(&file)?, "refresh-2");

    let spent = user.kubeconfig("spent", json!({}), login)?;
    let complaint = user.holdfast("cleanup", &[("KUBECONFIG", &spent)]).await?;
    says!(complaint, "OIDC", "invalid_grant", "sign in again");
    Ok(())
}
