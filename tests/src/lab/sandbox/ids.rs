//! Who the sandbox's users are outside it.

use std::fs;
use std::process::Command;

use anyhow::Result;
use nix::unistd::{User, getegid, geteuid};

use crate::command::run;
use crate::programs::on_path;

/// Enough for `nobody` and the other ids that images run as.
const IDS: u32 = 65536;

/// Makes the caller root in the process's user namespace, with further ids where it may have them.
pub fn map(pid: u32) -> Result<()> {
    let write = |file: &str, content: String| fs::write(format!("/proc/{pid}/{file}"), content);
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    if uid == 0 && maps_many_users() {
        write("uid_map", format!("0 0 {IDS}"))?;
        write("gid_map", format!("0 0 {IDS}"))?;
    } else if let (Some(uids), Some(gids)) = (
        first_subordinate("/etc/subuid"),
        first_subordinate("/etc/subgid"),
    ) && on_path("newuidmap").is_some()
    {
        for (helper, own, first) in [("newuidmap", uid, uids), ("newgidmap", gid, gids)] {
            run(Command::new(helper)
                .args([pid, 0, own, 1, 1, first, IDS - 1].map(|n| n.to_string())))?;
        }
    } else {
        write("setgroups", "deny".into())?;
        write("uid_map", format!("0 {uid} 1"))?;
        write("gid_map", format!("0 {gid} 1"))?;
    }
    Ok(())
}

/// Whether this process's user namespace has the ids that containers need.
pub fn maps_many_users() -> bool {
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    let lengths = map
        .lines()
        .filter_map(|range| range.split_whitespace().nth(2)?.parse::<u64>().ok());
    lengths.sum::<u64>() >= IDS.into()
}

fn first_subordinate(file: &str) -> Option<u32> {
    let user = User::from_uid(geteuid()).ok()??;
    fs::read_to_string(file).ok()?.lines().find_map(|line| {
        let [owner, first, count] = line.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_ours = owner == user.name || owner == user.uid.to_string();
        (is_ours && count.parse::<u32>().ok()? >= IDS - 1).then_some(first.parse().ok()?)
    })
}
