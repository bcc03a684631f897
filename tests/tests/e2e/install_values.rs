//! The values that fit the chart to a cluster's own rules, and its notes. No cluster is needed.

use anyhow::{Context, Result};
use holdfast_common::config::ConfigFile;
use holdfast_tests::command::run;
use holdfast_tests::deploy::{self, render};
use holdfast_tests::programs::Program;
use serde_json::{Value, json};

fn objects(values: Value) -> Result<Vec<Value>> {
    let manifests = render("own", &[&format!("--set-json={values}")])?;
    Ok(serde_saphyr::from_multiple(&manifests)?)
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    (objects.iter().find(|it| it["kind"] == kind)).unwrap_or(&Value::Null)
}

fn pod(objects: &[Value]) -> &Value {
    &of_kind(objects, "DaemonSet")["spec"]["template"]["spec"]
}

fn notes(config: &Value) -> Result<String> {
    let mut helm = Program::Helm.command()?;
    helm.args(["install", "holdfast", "--dry-run=client"])
        .arg(deploy::path("chart"))
        .arg(format!("--set-json=config={config}"));
    let printed = run(&mut helm)?;
    Ok(printed
        .split_once("\nNOTES:\n")
        .context("no notes")?
        .1
        .into())
}

#[test]
fn common_labels_are_on_everything_and_in_no_selector() -> Result<()> {
    let name = "app.kubernetes.io/name";
    let objects = objects(json!({
        "commonLabels": { "team": "sre", "tier": "common", name: "other" },
        "podLabels": { "tier": "pod", name: "other" },
        "metrics": { "podMonitor": true, "prometheusRule": true, "dashboard": true },
        "criticalPodQuota": true, "openshift": true,
    }))?;
    for object in &objects {
        let labels = &object["metadata"]["labels"];
        assert!(
            labels["tier"] == "common" && labels[name] == "holdfast",
            "{object}"
        );
    }
    for kind in ["DaemonSet", "PodMonitor"] {
        let selector = &of_kind(&objects, kind)["spec"]["selector"];
        assert_eq!(*selector, json!({ "matchLabels": { name: "holdfast" } }));
    }
    assert_eq!(
        of_kind(&objects, "DaemonSet")["spec"]["template"]["metadata"]["labels"],
        json!({ name: "holdfast", "team": "sre", "tier": "pod" })
    );
    Ok(())
}

#[test]
fn the_pod_takes_tolerations_a_priority_class_and_a_digest() -> Result<()> {
    let digest = format!("sha256:{}", "ab".repeat(32));
    let tolerations = json!([{ "key": "gpu", "operator": "Exists" }]);
    let set = objects(json!({
        "tolerations": tolerations, "priorityClassName": "agents", "criticalPodQuota": true,
        "image": { "tag": "ignored", "digest": digest },
    }))?;
    assert_eq!(pod(&set)["tolerations"], tolerations);
    assert_eq!(pod(&set)["priorityClassName"], "agents");
    let scope = &of_kind(&set, "ResourceQuota")["spec"]["scopeSelector"];
    assert_eq!(scope["matchExpressions"][0]["values"], json!(["agents"]));
    for containers in ["initContainers", "containers"] {
        assert_eq!(
            pod(&set)[containers][0]["image"],
            format!("localhost/holdfast@{digest}")
        );
    }

    let emptied = objects(json!({ "tolerations": [], "priorityClassName": "" }))?;
    assert_eq!(pod(&emptied).get("tolerations"), None);
    assert_eq!(pod(&emptied).get("priorityClassName"), None);
    assert!(objects(json!({ "image": { "digest": "abab" } })).is_err());
    Ok(())
}

#[test]
fn security_contexts_add_to_the_charts_own() -> Result<()> {
    let objects = objects(json!({
        "podSecurityContext": { "runAsGroup": 2000 },
        "securityContext": { "runAsUser": 1000, "runAsNonRoot": true, "readOnlyRootFilesystem": false },
    }))?;
    let pod = pod(&objects);
    assert_eq!(
        pod["securityContext"],
        json!({ "runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 2000, "seccompProfile": { "type": "RuntimeDefault" } })
    );
    let context = |user: u32, capabilities: Value| {
        json!({
            "runAsUser": user, "runAsNonRoot": user != 0, "capabilities": capabilities,
            "readOnlyRootFilesystem": false, "allowPrivilegeEscalation": false,
        })
    };
    assert_eq!(
        pod["containers"][0]["securityContext"],
        context(1000, json!({ "drop": ["ALL"], "add": ["NET_ADMIN"] }))
    );
    assert_eq!(
        pod["initContainers"][0]["securityContext"],
        context(0, json!({ "drop": ["ALL"] }))
    );
    Ok(())
}

#[test]
fn the_constraints_for_openshift_allow_what_the_pod_asks_for() -> Result<()> {
    const KIND: &str = "SecurityContextConstraints";
    assert!(of_kind(&objects(json!({}))?, KIND).is_null());
    for (host_path, reconnects) in [("/var/lib/holdfast", true), ("", false)] {
        let objects = objects(json!({
            "openshift": true, "state": { "hostPath": host_path }, "heartbeat": { "reconnectKubelet": reconnects },
        }))?;
        let (allowed, pod) = (of_kind(&objects, KIND), pod(&objects));
        assert_eq!(
            allowed["users"],
            json!(["system:serviceaccount:own:holdfast"])
        );
        assert_eq!(pod["securityContext"]["seLinuxOptions"]["type"], "spc_t");
        assert_eq!(allowed["allowHostNetwork"], pod["hostNetwork"]);
        assert_eq!(allowed["allowHostDirVolumePlugin"], !host_path.is_empty());
        let added = pod["containers"][0]["securityContext"]["capabilities"].get("add");
        assert_eq!(allowed["allowedCapabilities"], *added.unwrap_or(&json!([])));
        for volume in pod["volumes"].as_array().unwrap() {
            let mut types = allowed["volumes"].as_array().unwrap().iter();
            assert!(
                types.any(|it| volume.get(it.as_str().unwrap()).is_some()),
                "{volume}"
            );
        }
    }
    Ok(())
}

#[test]
fn the_notes_warn_of_the_times_that_the_agent_refuses() -> Result<()> {
    let heartbeats = [
        json!({ "rideThrough": "60s" }),
        json!({ "rideThrough": "47.5s" }),
        json!({ "rideThrough": "47501ms" }),
        json!({ "gracePeriod": "1m 3s", "rideThrough": "1m" }),
        json!({ "gracePeriod": "2 minutes", "rideThrough": "1m" }),
        json!({ "gracePeriod": "40s", "rideThrough": "43s" }),
        json!({ "gracePeriod": "4s" }),
        json!({ "gracePeriod": "5s", "maxCover": "4s" }),
        json!({ "maxCover": "5.5s" }),
        json!({ "maxCover": "5.6s", "rideThrough": "auto" }),
        json!({ "maxCover": "11s", "rideThrough": "37s" }),
    ];
    let inherited = json!({
        "heartbeat": { "rideThrough": "43s" },
        "overrides": [{ "matchLabels": { "a": "b" }, "heartbeat": { "gracePeriod": "40s" } }],
    });
    let configs = heartbeats.map(|heartbeat| json!({ "heartbeat": heartbeat }));
    for config in configs.into_iter().chain([inherited]) {
        let notes = notes(&config)?;
        let refusal = ConfigFile::parse(config.to_string().as_bytes()).err();
        assert_eq!(notes.starts_with("WARNING"), refusal.is_some(), "{config}");
        if let Some(key) = refusal.and_then(|it| it.key) {
            assert!(notes.contains(&format!("config.{key}: ")), "{notes}");
        }
    }
    Ok(())
}

#[test]
fn the_notes_name_the_shorter_grace_period_until_one_is_set() -> Result<()> {
    let advice = "Kubespray and Gardener set 40s";
    assert!(notes(&json!({}))?.contains(advice));
    assert!(!notes(&json!({ "heartbeat": { "gracePeriod": "40s" } }))?.contains(advice));
    Ok(())
}
