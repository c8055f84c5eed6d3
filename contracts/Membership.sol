// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {Ballot, Ballots} from "./libraries/Ballots.sol";
import {Sets} from "./libraries/Sets.sol";
import {Markets} from "./Markets.sol";
import {MAX_MEMBERS, Member, Phase, SCALE, Status, Topic} from "./Types.sol";

/// @title Membership
/// @notice Joining, leaving, vouching and dismissal.
abstract contract Membership is Markets {
    using Ballots for Ballot;
    using Sets for uint256;

    uint256 private constant _MAX_URL_BYTES = 256;
    uint256 private constant _MAX_KEY_BYTES = 512;
    // Sets of ASCII codes: 0-9, A-Z and a-z; then hyphen, full stop and underscore.
    uint256 private constant _ALPHANUMERIC = (0x3ff << 48) | (0x3ffffff << 65) | (0x3ffffff << 97);
    uint256 private constant _PUNCTUATION = (1 << 45) | (1 << 46) | (1 << 95);

    mapping(bytes32 name => bool taken) private _names;
    mapping(address account => mapping(bool reinstate => uint256 set)) private _vouchers;

    function _invite(address account) internal {
        // Only the constructor loops, over the founders.
        // slither-disable-next-line costly-loop
        uint256 member = memberCount++;
        _places[account] = member + 1;
        members[member].account = account;
        having[Status.Invited] |= member.only();
        emit MemberInvited(member, account);
    }

    function _remove(uint256 member, Status status) internal {
        uint256 burned = members[member].credits;
        members[member].credits = 0;
        supply -= burned;
        _setStatus(member, status);
        _ballots[currentStep].withdraw(member);
        emit MemberRemoved(member, status, burned);
    }

    function _register(
        uint256 member,
        bytes calldata name,
        uint256 keyLength,
        uint256 urlLength,
        uint32 samples,
        uint32 claim,
        uint16 sharing
    ) internal {
        _requireAmong(member, having[Status.Invited]);
        require(_isName(name), BadName(name));
        bytes32 padded = bytes32(name);
        require(!_names[padded], NameTaken(padded));
        require(claim != 0 && claim <= samples, BadDetails(claim));
        require(keyLength != 0 && keyLength <= _MAX_KEY_BYTES, BadDetails(keyLength));
        _setDetails(member, urlLength, sharing);
        _names[padded] = true;
        members[member].name = padded;
        members[member].claim = claim;
        _setStatus(member, Status.Candidate);
        emit MemberRegistered(member, samples, sharing);
    }

    function _update(uint256 member, uint32 revision, uint256 urlLength, uint16 sharing, bool present) internal {
        _requireAmong(member, _active());
        require(revision == members[member].revision + 1, WrongRevision(revision));
        _setDetails(member, urlLength, sharing);
        members[member].revision = revision;
        _setPresent(member, present);
        emit MemberUpdated(member, sharing, present);
    }

    function _vouch(uint256 member, address account, bool reinstate) internal {
        uint256 trusted = _trusted();
        _requireAmong(member, trusted);
        uint256 place = _places[account];
        if (reinstate) require(place != 0 && having[Status.Expelled].has(place - 1), CannotVouch(account));
        else require(place == 0 && memberCount < MAX_MEMBERS, CannotVouch(account));
        uint256 earlier = _vouchers[account][reinstate];
        uint256 vouchers = earlier | member.only();
        bool carried = (vouchers & trusted).size() >= trusted.majority();
        // Departures can turn earlier votes into a majority, and then a repeat is what carries it.
        require(carried || vouchers != earlier, AlreadyAnswered(member));
        _vouchers[account][reinstate] = vouchers;
        emit Vouched(member, account);
        if (!carried) return;
        if (reinstate) _reinstate(place - 1);
        else _invite(account);
    }

    function _leave(uint256 member) internal {
        _requireAmong(member, _active());
        require(!panel.has(member), MemberBusy(member));
        _remove(member, Status.Left);
    }

    function _reportConduct(uint256 member, uint32 round, bytes calldata opinions) internal {
        _requireAmong(member, _trusted());
        Member storage entry = members[member];
        require(entry.reported < round && round <= currentRound, WrongRevision(round));
        entry.reported = round;
        _postOpinions(member, Topic.Conduct, opinions);
    }

    function _dismiss(uint256 member, bytes32 step, uint256 subject) internal {
        _requireAmong(member, _trusted());
        _requireStep(step, Phase.Readying);
        require(_trusted().has(subject) && _isDistrusted(subject), NotDistrusted(subject));
        _remove(subject, Status.Dismissed);
    }

    function _reinstate(uint256 member) private {
        members[member].reinstated = true;
        _setStatus(member, Status.Trusted);
        _admit(member.only());
    }

    function _setDetails(uint256 member, uint256 urlLength, uint16 sharing) private {
        require(urlLength <= _MAX_URL_BYTES, BadDetails(urlLength));
        require(sharing != 0 && sharing <= SCALE, BadDetails(sharing));
        members[member].sharing = sharing;
    }

    /// @dev Whether a majority of the trusted set holds more than half disbelief in the subject's conduct.
    function _isDistrusted(uint256 subject) private view returns (bool) {
        uint256[] memory others = (_trusted() & ~subject.only()).ids();
        uint256 against = 0;
        for (uint256 i = 0; i < others.length; ++i) {
            (, uint256 disbelief) = _opinion(others[i], Topic.Conduct, subject);
            if (disbelief > SCALE / 2) ++against;
        }
        return against >= _trusted().majority();
    }

    function _isName(bytes calldata name) private pure returns (bool) {
        if (name.length == 0 || name.length > 32) return false;
        for (uint256 i = 0; i < name.length; ++i) {
            uint256 allowed = i == 0 ? _ALPHANUMERIC : _ALPHANUMERIC | _PUNCTUATION;
            if (!allowed.has(uint8(name[i]))) return false;
        }
        return true;
    }
}
