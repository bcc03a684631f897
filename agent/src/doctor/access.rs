//! What the API server lets the agent do: RBAC, the admission policy, and flow control.

use futures::future::try_join_all;
use holdfast_common::config::Config;
use holdfast_common::doctor::{Finding, Right, Scope, rights_for};
use holdfast_common::heartbeat::RENEWAL_ANNOTATION;
use holdfast_common::k8s::ApiError;
use http::header::CONTENT_TYPE;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use k8s_openapi::api::flowcontrol::v1::FlowSchema;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Client;
use serde_json::{Value, json};

use super::request::in_time;
use crate::api::reply::{accepted, no_reply};
use crate::api::{Refusal, describe};
use crate::clock;
use crate::heartbeat::lease_api::NODE_LEASES;
use crate::objects::Objects;

const REAPPLY: &str = "apply the chart again, with helm upgrade or kubectl apply -k";
const TRY_AGAIN: &str = "run this again once the API server is well";

pub async fn rights(client: &Client, namespace: &str, config: &Config) -> Finding {
    let needed = rights_for(namespace, config);
    let answers = try_join_all(needed.iter().map(|right| is_allowed(client, right)));
    let allowed = match in_time(answers).await {
        Ok(allowed) => allowed,
        Err(error) => return Finding::fail("rights", describe(error.as_ref()), TRY_AGAIN),
    };
    let missing = needed.iter().zip(allowed).filter(|(_, allowed)| !allowed);
    let missing: Vec<_> = missing.map(|(right, _)| right.to_string()).collect();
    match (missing.is_empty(), config.drain.enabled) {
        (true, true) => Finding::pass("rights", "all that the heartbeat and the drain need"),
        (true, false) => Finding::pass("rights", "all that the heartbeat needs; the drain is off"),
        (false, _) => Finding::fail(
            "rights",
            format!("missing: {}", missing.join(", ")),
            REAPPLY,
        ),
    }
}

async fn is_allowed(client: &Client, right: &Right<'_>) -> Result<bool, ApiError> {
    let mut resource = right.resource.split('/').map(String::from);
    let attributes = ResourceAttributes {
        namespace: match right.scope {
            Scope::Cluster => None,
            Scope::Namespace(namespace) => Some(namespace.into()),
        },
        group: Some(right.group.into()),
        resource: resource.next(),
        subresource: resource.next(),
        name: right.name.map(String::from),
        verb: Some(right.verb.into()),
        ..Default::default()
    };
    let review = SelfSubjectAccessReview {
        spec: SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            ..Default::default()
        },
        ..Default::default()
    };
    let reviews = Objects::<SelfSubjectAccessReview>::all(client);
    let answer = reviews.create(&review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

/// Whether a renewal would land; and if so, in which flow, and whether anything more would.
pub async fn renewal(client: &Client, node_name: &str) -> Vec<Finding> {
    let renewal = json!({
        "metadata": { "annotations": { RENEWAL_ANNOTATION: "" } },
        "spec": { "renewTime": MicroTime(clock::now().wall) },
    });
    let flow = match dry_run(client, node_name, renewal).await {
        Ok(flow) => flow,
        Err(refusal) => {
            let fix = match refusal.reason.as_str() {
                _ if refusal.says_gone("leases", node_name) => {
                    "only the kubelet creates it: check the kubelet, and --node-name"
                }
                "Forbidden" => "the agent needs the chart's rights, and a token of this very node",
                _ => TRY_AGAIN,
            };
            return vec![Finding::fail(
                "renewal",
                Refusal::from(refusal).to_string(),
                fix,
            )];
        }
    };
    vec![
        Finding::pass("renewal", format!("a dry run on Lease {node_name} passes")),
        policy(client, node_name).await,
        flow_schema(client, flow).await,
    ]
}

async fn policy(client: &Client, node_name: &str) -> Finding {
    let too_much = json!({ "metadata": { "labels": { "holdfast-doctor": "" } } });
    match dry_run(client, node_name, too_much).await {
        Err(refusal) if refusal.reason == "Forbidden" => {
            Finding::pass("policy", "a write that is no renewal is refused")
        }
        Err(refusal) => Finding::fail("policy", Refusal::from(refusal).to_string(), TRY_AGAIN),
        Ok(_) => Finding::fail("policy", "nothing confines the agent's writes", REAPPLY),
    }
}

async fn flow_schema(client: &Client, matched_uid: Option<String>) -> Finding {
    const CHECK: &str = "flow schema";
    let schemas = Objects::<FlowSchema>::all(client);
    match in_time(schemas.get_metadata_opt("holdfast")).await {
        Ok(Some(ours)) if ours.uid == matched_uid => {
            Finding::pass(CHECK, "renewals match the FlowSchema holdfast")
        }
        Ok(Some(_)) => Finding::fail(
            CHECK,
            format!(
                "renewals match another FlowSchema, with the UID {}",
                matched_uid.as_deref().unwrap_or("unknown")
            ),
            "the priority level holdfast must exist, and that schema's matchingPrecedence must be \
             above Holdfast's",
        ),
        Ok(None) => Finding::fail(CHECK, "the FlowSchema holdfast is missing", REAPPLY),
        Err(error) => Finding::fail(CHECK, describe(error.as_ref()), REAPPLY),
    }
}

/// Patches the node's Lease without effect. Returns the UID of the FlowSchema that took the request.
async fn dry_run(client: &Client, node: &str, patch: Value) -> Result<Option<String>, ApiError> {
    let exchange = async {
        let request = http::Request::patch(format!("{NODE_LEASES}/{node}?dryRun=All"))
            .header(CONTENT_TYPE, "application/merge-patch+json")
            .body(patch.to_string().into_bytes().into())?;
        let response = client.send(request).await?;
        let flow = response.headers().get("x-kubernetes-pf-flowschema-uid");
        let flow = flow.and_then(|uid| Some(uid.to_str().ok()?.to_owned()));
        anyhow::Ok(accepted(response).await.map(|_| flow))
    };
    in_time(exchange).await.map_err(no_reply)?
}
