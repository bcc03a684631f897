//! What really happened in a run. A fault that was scheduled may have met nothing to act on.

use crate::cloud::Preset;

macro_rules! occurrences {
    ($($name:ident: $text:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Occurrence {
            $($name,)*
        }

        impl Occurrence {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn describe(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)*
                }
            }
        }
    };
}

occurrences! {
    Done: "a drain is Done",
    DoneWithReplacements: "a drain is Done after waiting for Ready replacements",
    DoneWithPending: "a drain is Done with pending pods",
    TimedOut: "a drain times out on an obstacle",
    EvictionNotFound: "an eviction gets a stray 404",
    CallNotFound: "another call gets a stray 404",
    StaleFirstList: "the first list of pods is out of date",
    StaleRelist: "a later list of pods is out of date",
    LateWatchEvent: "a watch delivers a pod late",
    StaleReplacements: "a list of replacements is out of date",
    UncordonDuringDrain: "an uncordon during a drain",
    UncordonAfterDone: "an uncordon after Done",
    UncordonWhileDown: "an uncordon while the agent is down",
    CordonDisowned: "the agent disowns another party's cordon",
    TaintTrigger: "a taint starts a drain",
    CordonTrigger: "a cordon starts a drain",
    LimitRaised: "a limit is raised during a drain",
    LimitLowered: "a limit is lowered during a drain",
    RequirementChanged: "requireReplacements changes during a drain",
    Disabled: "the drain is disabled while it runs",
    Reboot: "a journal is resumed after a reboot",
    JournalLost: "a journal is lost",
    JournalRolledBack: "an old journal is resumed",
    DaemonDiskStays: "a DaemonSet's disk stays attached at Done",
    OrphanEvicted: "an orphan of a DaemonSet is evicted",
    ForeignDaemonEvicted: "a pod of another group's DaemonSet is evicted",
    OtherEvictor: "another party deletes a pod",
    OperatorDeletes: "an operator deletes a pod after its second eviction",
    FinalizerStays: "a finalizer keeps a pod",
    DeadKubelet: "a dead kubelet keeps a pod",
    NoRoom: "a replacement fits on no node",
    NodeAdded: "a node is added for a pending replacement",
    RelabelledEvicted: "a pod that gained a label is evicted",
    EngineEvicted: "a storage engine is evicted after its disks",
    OrderedWaits: "an OrderedReady replacement waits for a lower ordinal",
    HighOrdinalEvicted: "an OrderedReady pod with a two-digit ordinal is evicted",
    WaitLease: "a node waits in line",
    TurnGivenUp: "a blocked node gives up its turn",
    TurnTakenOver: "a silent holder's turn is taken over",
    QuotaCloud: "a disk moves on the Quota cloud",
    RoomyCloud: "a disk moves on the Roomy cloud",
    BatchingCloud: "a disk moves on the Batching cloud",
    SerialCloud: "a disk moves on the Serial cloud",
    CrowdedCloud: "a disk moves on the Crowded cloud",
    CallRefused: "the cloud refuses a call",
    CallTimedOut: "a call times out while the cloud carries on",
    AttachBeforeDetach: "an attach is asked for while the disk's detach still fails",
    DetachAwaitsKubelet: "a detach waits for the kubelet's status update",
}

impl From<Preset> for Occurrence {
    fn from(cloud: Preset) -> Self {
        match cloud {
            Preset::Quota => Self::QuotaCloud,
            Preset::Roomy => Self::RoomyCloud,
            Preset::Batching => Self::BatchingCloud,
            Preset::Serial => Self::SerialCloud,
            Preset::Crowded => Self::CrowdedCloud,
        }
    }
}
