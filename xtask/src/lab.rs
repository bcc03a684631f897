//! `cargo xtask lab`

use anyhow::Result;
use holdfast_tests::lab::{self, BUSYBOX_IMAGE, Lab, Spec};
use holdfast_tests::programs::Program;

use crate::kubernetes;

#[derive(clap::Args)]
pub struct Args {
    /// How many API servers to run
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=26))]
    servers: u8,
    /// How many kubelets to run
    #[arg(long, default_value_t = 2)]
    nodes: u8,
    /// Let the nodes run pods, and add the scheduler and the workload controllers
    #[arg(long)]
    pods: bool,
    #[command(flatten)]
    kubernetes: kubernetes::Choice,
}

pub fn run(args: Args) -> Result<()> {
    args.kubernetes.apply()?;
    lab::sandboxed_with_entrance(async |entrance| {
        eprintln!("Starting the control plane");
        let spec = Spec {
            servers: args.servers.into(),
            ..Spec::default()
        };
        let lab = Lab::start(if args.pods {
            spec.with_workloads()
        } else {
            spec
        })
        .await?;

        eprintln!("Starting the nodes");
        let api = lab.balancer().address();
        let names = (1..=args.nodes).map(|number| format!("node-{number}"));
        if args.pods {
            for name in names {
                lab.start_kubelet_for_pods(&name, api).await?;
            }
            eprintln!("Pods need hostNetwork, and can use the image {BUSYBOX_IMAGE}");
        } else {
            lab.start_kubelets(names.map(|name| (name, api))).await?;
        }

        eprintln!(
            "The logs are in {}",
            lab::path_from_outside(&lab.log_directory()).display()
        );
        eprintln!("The lab runs until Ctrl-C. In another shell:\n");
        println!(
            "export KUBECONFIG={}",
            lab.open_to_outside(entrance)?.display()
        );
        println!("{} get nodes", Program::Kubectl.path()?.display());
        std::future::pending().await
    })
}
