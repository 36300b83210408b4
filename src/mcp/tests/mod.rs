//! Black-box tests of the hub: raw JSON-RPC requests, with a scripted HTTP server or a shell script as the server.

mod calls;
mod clients;
mod numbers;
mod rig;
mod servers;
