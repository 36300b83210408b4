//! The hub from outside: raw JSON-RPC in, and a scripted HTTP server or a shell script behind.

mod calls;
mod clients;
mod numbers;
mod rig;
mod servers;
