//! The report's opening: what is wrong, worst first.

use super::node::{AgentState, NodeReport, Protection};
use super::servers::{FailingServer, cause};
use super::survey::Survey;
use crate::status::OutageCause;
use crate::text::counted;

/// One sentence for each kind of trouble.
pub(super) fn troubles(
    survey: &Survey,
    servers: &[FailingServer],
    nodes: &[NodeReport],
) -> Vec<String> {
    let mut troubles = Vec::new();
    if survey.from_cache {
        troubles.push("No API server answers this command from etcd.".into());
    }
    troubles.extend(about_servers(survey, servers));

    let count = |test: &dyn Fn(&NodeReport) -> bool| nodes.iter().filter(|it| test(it)).count();
    let in_state = |state| count(&|it| it.state == state);
    let with_agent = |agent| count(&|it| it.agent == agent);
    let counts = [
        (in_state(Protection::NotReady), "node", "not Ready"),
        (in_state(Protection::AtRisk), "node", "at risk"),
        (in_state(Protection::Covered), "node", "covered"),
        (in_state(Protection::Unprotected), "node", "unprotected"),
        (with_agent(AgentState::Missing), "agent", "missing"),
        (
            count(&|it| it.config_refused.is_some()),
            "agent",
            "refusing the config",
        ),
        (with_agent(AgentState::Unreachable), "agent", "unreachable"),
    ];
    let present = counts.into_iter().filter(|(count, ..)| *count > 0);
    troubles.extend(present.map(|(count, noun, state)| {
        let verb = if count == 1 { "is" } else { "are" };
        format!("{} {verb} {state}.", counted(count, noun))
    }));
    troubles
}

fn about_servers(survey: &Survey, servers: &[FailingServer]) -> Vec<String> {
    let answered = counted(survey.statuses().count(), "agent");
    let seen = |what: &str, agents: usize| {
        (agents > 0).then(|| format!("{what}, as seen by {agents} of {answered}."))
    };
    let causes = || survey.statuses().filter_map(cause);
    let agents_with = |wanted| causes().filter(|it| *it == wanted).count();
    let named = servers.iter().map(|it| {
        let what = format!("API server {} is failing", it.server);
        seen(&what, it.seen_by.len())
    });
    let unnamed = seen(
        "An API server behind the balancer is failing",
        agents_with(OutageCause::SomeServers),
    );
    let all = seen(
        "No API server answers",
        agents_with(OutageCause::AllServers),
    );
    let others = [unnamed.filter(|_| servers.is_empty()), all];
    named.chain(others).flatten().collect()
}

pub(super) fn all_is_well(nodes: &[NodeReport]) -> String {
    let in_state = |state| nodes.iter().filter(|it| it.state == state).count();
    let all = counted(nodes.len(), "node");
    let protected = in_state(Protection::Protected);
    match in_state(Protection::Observing) {
        0 => format!("All is well: Holdfast protects {protected} of {all}."),
        observing => {
            format!(
                "All is well: Holdfast protects {protected} of {all}, and observes {observing}."
            )
        }
    }
}
