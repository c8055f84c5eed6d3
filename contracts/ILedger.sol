// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {Exclusion, Outcome, Phase, Status, Terms, Topic} from "./Types.sol";

/// The ledger's events and errors. A `member` is an id, and a set of members is a bitmap of ids.
interface ILedger {
    event Convened(Terms terms, address[] founders, uint64 time);
    /// Comes first in every accepted call, and is all that a node needs to replay it.
    event CallSigned(address indexed sender, bytes4 selector, uint64 time, bytes arguments, bytes signature);

    event MemberInvited(uint256 indexed member, address account);
    event MemberRegistered(uint256 indexed member, uint32 samples, uint16 sharing);
    event MemberUpdated(uint256 indexed member, uint16 sharing, bool present);
    event MemberAdmitted(uint256 indexed member, uint256 minted);
    event MemberRemoved(uint256 indexed member, Status status, uint256 burned);
    event MemberMissed(uint256 indexed member);
    event Vouched(uint256 indexed member, address account);

    event OpinionsPosted(uint256 indexed member, Topic topic);
    event ReputationSet(uint256 indexed member, uint256 reputation);

    event PhaseBegan(Phase phase, uint32 round, uint32 attempt, bytes32 step);
    event DeadlineSet(uint256 deadline);

    event MemberSatOut(uint256 indexed member, Exclusion reason);
    event RosterSealed(uint32 indexed round, uint256 roster, bytes bands);
    event TiersSet(uint32 indexed round, uint8 tier, bytes tiers);
    event CreditsSettled(uint256 indexed member, uint256 earned, uint256 spent, uint256 credits);
    event MemberFined(uint256 indexed member, uint256 fine);
    event RoundEnded(uint32 indexed round, Outcome outcome);

    error BadTerms();
    error BadSignature(address signer);
    error NotMember(address account);
    error WrongStatus(Status status);
    error BadName(bytes name);
    error NameTaken(bytes32 name);
    error BadDetails(uint256 value);
    error WrongRevision(uint256 revision);
    error CannotVouch(address account);
    error MemberBusy(uint256 member);
    error NotDistrusted(uint256 member);

    error WrongPhase(Phase phase);
    error StaleStep(bytes32 step);
    error NotEligible(uint256 member);
    error AlreadyAnswered(uint256 member);

    error BadOpinions(uint256 value);
    error WrongMedian(uint256 value);
    error BadOffer(uint256 value);
    error KeyReused(bytes32 key);
    error BadLength(uint256 length);
}
