//! `key`, `backup`, `restore` and `erase`.

use std::path::PathBuf;

use clap::{ArgGroup, Subcommand, ValueEnum};
use futures::TryStreamExt;
use kindred_proto::v1;

use super::{Client, export, import, output};

#[derive(Clone, Copy, ValueEnum)]
pub enum Scope {
    /// Only recommend, rank, predict and record events
    Serve,
    /// Whatever changes nothing
    Read,
    /// Also events, users, items and training
    Write,
    /// Everything
    Admin,
}

impl From<Scope> for v1::KeyScope {
    fn from(scope: Scope) -> Self {
        match scope {
            Scope::Serve => Self::Serve,
            Scope::Read => Self::Read,
            Scope::Write => Self::Write,
            Scope::Admin => Self::Admin,
        }
    }
}

#[derive(Subcommand)]
pub enum Key {
    /// Make one, and print its secret, which cannot be had again
    #[command(after_help = "Example: kindred key create website --scope serve --datasets shop")]
    Create {
        name: String,
        #[arg(long)]
        scope: Scope,
        /// [default: all]
        #[arg(long, value_delimiter = ',', value_name = "A,B")]
        datasets: Vec<String>,
    },
    /// List them
    List,
    /// Revoke one, and end the calls that are open under it
    Delete { name: String },
}

#[derive(Subcommand)]
pub enum Command {
    /// Manage API keys. Once there has been one, a server asks every caller for one.
    #[command(subcommand)]
    Key(Key),
    /// Save a dataset, with its models, as one SQLite file, while it serves
    #[command(after_help = "Example: kindred backup shop.backup --dataset shop")]
    Backup { file: PathBuf },
    /// Make a dataset from a backup
    Restore {
        file: PathBuf,
        /// Replace whatever the dataset has now
        #[arg(long)]
        replace: bool,
    },
    /// Remove users and items for good, from the models and the files' free space too
    #[command(group = ArgGroup::new("whom").required(true).multiple(true), after_help = "Example: kindred erase --user ann --user bob")]
    Erase {
        #[arg(long, group = "whom", value_name = "ID")]
        user: Vec<String>,
        #[arg(long, group = "whom", value_name = "ID")]
        item: Vec<String>,
    },
}

pub async fn run(client: &Client, command: Command, json: bool) -> anyhow::Result<()> {
    let (mut admin, dataset) = (client.admin(), client.dataset.clone());
    match command {
        Command::Key(Key::Create { name, scope, datasets }) => {
            let scope = v1::KeyScope::from(scope).into();
            let reply = admin.create_key(v1::CreateKeyRequest { key: Some(v1::Key { name, scope, datasets }) }).await?;
            output::reply(json, reply.get_ref(), |reply| reply.secret.clone())
        }
        Command::Key(Key::List) => {
            output::reply(json, admin.list_keys(v1::ListKeysRequest {}).await?.get_ref(), |reply| {
                let datasets =
                    |key: &v1::Key| if key.datasets.is_empty() { "all".into() } else { key.datasets.join(", ") };
                let row = |key: &v1::Key| [key.name.clone(), output::word(key.scope().as_str_name()), datasets(key)];
                output::table(["Key", "Scope", "Datasets"], reply.keys.iter().map(row))
            })
        }
        Command::Key(Key::Delete { name }) => {
            output::reply(json, admin.delete_key(v1::DeleteKeyRequest { name }).await?.get_ref(), |_| "Deleted.".into())
        }
        Command::Backup { file } => {
            export::save(
                Some(&file),
                admin.backup(v1::BackupRequest { dataset }).await?.into_inner().map_ok(|piece| piece.data),
            )
            .await
        }
        Command::Restore { file, replace } => {
            let (mut bytes, _) = import::open(&file)?;
            if file.extension().is_some_and(|extension| extension == "gz") {
                bytes = Box::new(flate2::read::MultiGzDecoder::new(bytes));
            }
            let message = move |data, _| v1::RestoreRequest { dataset: dataset.clone(), replace, data };
            let reply = import::upload(&import::file_name(&file), bytes, message, async |pieces| {
                Ok(admin.restore(pieces).await?)
            })
            .await?;
            output::reply(json, reply.get_ref(), |reply| format!("Restored {} events.", reply.events))
        }
        Command::Erase { user, item } => output::reply(
            json,
            admin.erase(v1::EraseRequest { dataset, users: user, items: item }).await?.get_ref(),
            |reply| format!("Erased {} users, {} items and {} events.", reply.users, reply.items, reply.events),
        ),
    }
}
