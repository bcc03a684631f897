//! `cargo xtask lab`

mod fault;

use anyhow::Result;
use holdfast_tests::deploy::{IMAGE_NAME, Image, Profile};
use holdfast_tests::heartbeat::PodCluster;
use holdfast_tests::lab::{self, BUSYBOX_IMAGE, Entrance, Lab, Spec};
use holdfast_tests::programs::Program;

use crate::kubernetes;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// How many API servers to run
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=26))]
    servers: u8,
    /// How many kubelets to run
    #[arg(long, default_value_t = 2)]
    nodes: u8,
    /// Give each node a network of its own and Holdfast's image, and let it run pods
    #[arg(long)]
    pods: bool,
    #[command(flatten)]
    kubernetes: kubernetes::Choice,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Start or end a fault in the lab that KUBECONFIG names
    #[command(subcommand)]
    Fault(fault::Command),
}

pub fn run(args: Args) -> Result<()> {
    if let Some(Command::Fault(command)) = &args.command {
        return fault::send(command);
    }
    args.kubernetes.apply()?;
    let build = || Image::build(Profile::for_tests()?);
    let image = args.pods.then(build).transpose()?;
    lab::sandboxed_with_entrance(async |entrance| {
        eprintln!("Starting the control plane and the nodes");
        let spec = Spec {
            servers: args.servers.into(),
            ..Spec::default()
        };
        let nodes_on = |lab: &Lab| -> Vec<_> {
            let node = |number| (format!("node-{number}"), lab.balancer().address());
            (1..=args.nodes).map(node).collect()
        };
        let Some(image) = &image else {
            let lab = Lab::start(spec).await?;
            lab.start_kubelets(nodes_on(&lab)).await?;
            return keep_open(&lab, entrance, &[]).await;
        };
        let mut cluster = PodCluster::start(spec).await?;
        cluster.add_nodes(&nodes_on(&cluster.lab), image).await?;
        eprintln!("Every kubelet is connected to server A, through the balancer.");
        eprintln!("Pods need hostNetwork, and can use {BUSYBOX_IMAGE} and {IMAGE_NAME}.");
        let install =
            "helm install holdfast deploy/chart --namespace holdfast --create-namespace --wait";
        keep_open(&cluster.lab, entrance, &[install]).await
    })
}

/// Says how to use the lab, and takes fault commands until Ctrl-C.
async fn keep_open(lab: &Lab, entrance: Entrance, first_steps: &[&str]) -> Result<()> {
    let faults = fault::listen(lab)?;
    let logs = lab::path_from_outside(&lab.log_directory());
    eprintln!("The logs are in {}", logs.display());
    eprintln!("The lab runs until Ctrl-C. In another shell:\n");
    println!(
        "export KUBECONFIG={}",
        lab.open_to_outside(entrance)?.display()
    );
    let tools = [Program::Kubectl.path()?, Program::Helm.path()?];
    let directories = std::env::join_paths(tools.iter().filter_map(|it| it.parent()))?;
    println!("export PATH={}:$PATH", directories.display());
    println!("kubectl get nodes");
    first_steps.iter().for_each(|step| println!("{step}"));
    println!("cargo xtask lab fault start loses-etcd A");
    println!("cargo xtask lab fault end");
    fault::serve(faults, lab).await
}
