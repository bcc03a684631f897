//! CA files and tokens that change under a running agent. The kubelets are cut off throughout, and
//! each control is an agent whose files stay as they were.

use std::fs;

use anyhow::Result;
use holdfast_common::config::Config;
use holdfast_common::time::Span;
use holdfast_tests::agent::HOLDFAST;
use holdfast_tests::heartbeat::ProtectedNode;
use holdfast_tests::lab::{self, Ca, Identity, Timers};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use tokio::try_join;

use super::{PATIENCE, assert_covered, lab_of};

async fn last_errors(node: &ProtectedNode) -> Result<String> {
    let paths = node.agent.status().await?.heartbeat.paths.into_iter();
    Ok(paths.filter_map(|path| path.last_attempt?.error).collect())
}

#[test]
fn a_rotated_ca_and_token_are_picked_up() -> Result<()> {
    lab::sandboxed(async || {
        let lab = &lab_of(2, Timers::SHORT).await?;
        let long_cover = |config: &mut Config| config.heartbeat.max_cover = Span::from_secs(600);
        let (rotated, old_ca, old_token) = try_join!(
            ProtectedNode::start_with(lab, "rotated", long_cover),
            ProtectedNode::start_with(lab, "old-ca", long_cover),
            ProtectedNode::start_with(lab, "old-token", long_cover),
        )?;
        let (cut, ..) = try_join!(
            rotated.cut_off_kubelet(lab),
            old_ca.cut_off_kubelet(lab),
            old_token.cut_off_kubelet(lab),
        )?;

        let both = lab.ca_pem(Ca::First) + &lab.ca_pem(Ca::Second);
        fs::write(&rotated.agent.kubeconfig.ca_file, &both[..both.len() - 99])?;
        rotated
            .agent
            .wait_for_status("the cut bundle to be refused", |status| {
                status.credentials_error.is_some()
            })
            .await?;
        rotated.next_renewal_by_holdfast(lab).await?;
        for node in [&rotated, &old_token] {
            fs::write(&node.agent.kubeconfig.ca_file, both.replace('\n', "\r\n"))?;
        }
        rotated
            .agent
            .wait_for_status("the whole bundle to be taken", |status| {
                status.credentials_error.is_none()
            })
            .await?;
        for server in lab.servers() {
            server.restart_with(Ca::Second).await?;
        }
        assert_covered(lab, &old_token, cut);

        // A token names its account's UID, so making the account anew ends every earlier token.
        Api::<ServiceAccount>::namespaced(lab.client(), HOLDFAST)
            .delete(HOLDFAST, &Default::default())
            .await?;
        for node in [&rotated, &old_ca] {
            let identity = Identity::new(HOLDFAST, HOLDFAST).on_node(node.name());
            let token = lab.token(&identity).await?;
            fs::write(&node.agent.kubeconfig.token_file, token + "\n")?;
        }

        for (control, cause) in [(&old_ca, "certificate"), (&old_token, "Unauthorized")] {
            let lost = lab.observer().wait_not_ready(control.name(), cut, PATIENCE);
            lost.await?;
            let errors = last_errors(control).await?;
            assert!(errors.contains(cause), "{}: {errors}", control.name());
        }
        assert_covered(lab, &rotated, cut);
        Ok(())
    })
}
