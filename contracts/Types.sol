// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

uint256 constant SCALE = 10_000; // opinions, reputations and sharing levels are in basis points
uint256 constant BANDS = 64;
uint256 constant MIN_ROSTER = 3;
uint256 constant MAX_MEMBERS = 256; // so that a set of members fits one word

enum Market {
    Bands,
    Open,
    Pairwise
}

enum Status {
    Invited,
    Candidate,
    Trusted,
    Expelled,
    Dismissed,
    Left
}

enum Phase {
    Gathering,
    Probing,
    Committing,
    Opining,
    Tallying,
    Readying,
    Summing,
    Acking,
    Releasing,
    Finished
}

enum Topic {
    Quality,
    Conduct
}

enum Exclusion {
    Abstained,
    Shunned,
    Outsized
}

enum Outcome {
    Settled,
    TooFew,
    Withheld
}

struct Terms {
    bytes32 taskHash;
    uint32 rounds;
    uint32 tensors;
    uint64 parameters;
    Market market;
    uint16 threshold; // a lower reputation expels
    uint32 benchmarkEvery; // settled rounds between benchmarks; 0 for admissions only
    uint32 patience; // seconds
    uint32 muster; // seconds for which a quorum of founders waits for the rest
    uint32 allowance; // credits escrowed for each round's wages; in the open market only
    bool labelled; // whether the probes have labels; the bands market is more lenient without
}

/// A member mints under 2^72 credits, at most twice, and a budget is under 2^64, so no amount comes near 2^128.
struct Member {
    address account;
    Status status;
    bool reinstated;
    uint16 sharing;
    uint16 reputation;
    uint128 credits;
    uint32 attended;
    uint32 revision;
    uint32 reported; // the last round in which it posted conduct opinions
    bytes32 name;
}

struct Trade {
    uint128 earned;
    uint128 spent;
}
