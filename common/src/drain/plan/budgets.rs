//! Polls the disruption budgets: one list for a namespace, however many pods they hold back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::drain::calls::{Context, RetryingCall, poll_interval};
use crate::drain::protocol::{Answer, Call};
use crate::k8s::Budget;
use crate::time::Uptime;

const MIN_POLL: Duration = Duration::from_millis(500);

pub struct Reading {
    pub budgets: Vec<Budget>,
    /// `None` if an eviction may have spent them since.
    pub read_at: Option<Uptime>,
    polled_since: Uptime,
    list: RetryingCall,
}

#[derive(Default)]
pub struct Budgets(BTreeMap<String, Reading>);

impl Budgets {
    pub fn of(&self, namespace: &str) -> Option<&Reading> {
        self.0.get(namespace)
    }

    pub fn handle_reply(&mut self, context: &mut Context) {
        for reading in self.0.values_mut() {
            if let Some(Ok(Answer::Budgets(budgets))) = reading.list.handle_reply(context) {
                reading.budgets = budgets;
                reading.read_at = Some(context.now());
                let interval = poll_interval(context.now().since(reading.polled_since));
                reading.list.delay(context, interval.max(MIN_POLL));
            }
        }
    }

    /// Polls `namespaces`, except while one of them `has_open_eviction`.
    pub fn poll(
        &mut self,
        context: &mut Context,
        namespaces: &BTreeSet<&str>,
        has_open_eviction: impl Fn(&str) -> bool,
    ) {
        self.0
            .retain(|namespace, _| namespaces.contains(namespace.as_str()));
        for &namespace in namespaces {
            let reading = self.0.entry(namespace.into()).or_insert_with(|| Reading {
                budgets: Vec::new(),
                read_at: None,
                polled_since: context.now(),
                list: RetryingCall::default(),
            });
            if has_open_eviction(namespace) {
                reading.polled_since = context.now();
                reading.read_at = None;
                reading.list = RetryingCall::default();
            } else {
                reading.list.try_send(context, || Call::ListBudgets {
                    namespace: namespace.into(),
                });
            }
        }
    }
}
