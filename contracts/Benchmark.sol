// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {Bytes} from "./libraries/Bytes.sol";
import {Sets} from "./libraries/Sets.sol";
import {Membership} from "./Membership.sol";
import {MIN_ROSTER, Member, Phase, Status, Topic} from "./Types.sol";

/// @title Benchmark
/// @notice The benchmark's phases: probes, commitments, opinions, and the median that becomes reputation.
abstract contract Benchmark is Membership {
    using Bytes for bytes;
    using Sets for uint256;

    function _tally(bytes calldata medians) internal {
        uint256[] memory ids = panel.ids();
        require(medians.length == 2 * ids.length, WrongMedian(medians.length));
        uint256 admitted = 0;
        for (uint256 i = 0; i < ids.length; ++i) {
            uint256 subject = ids[i];
            uint256 reputation = medians.wordAt(2 * i) >> 240;
            require(_isMedian(reputation, subject, ids), WrongMedian(reputation));
            Member storage entry = members[subject];
            entry.reputation = uint16(reputation);
            emit ReputationSet(subject, reputation);
            if (reputation < terms.threshold && !entry.reinstated) {
                _remove(subject, Status.Expelled);
            } else if (entry.status == Status.Candidate) {
                _setStatus(subject, Status.Trusted);
                admitted |= subject.only();
            }
        }
        if (admitted != 0) _admit(admitted);
    }

    function _closeProbing() internal {
        _markMissing();
        _begin(Phase.Committing, _answered());
    }

    /// @dev Go on with those who answered, or start the benchmark again if they are too few.
    function _narrow(Phase next) internal {
        if (_isQuorum(_answers)) _begin(next, _answers);
        else _retry(Phase.Probing);
    }

    function _closeTallying() internal {
        attempt = 1;
        // Never straight into another benchmark, or a newcomer that keeps failing would starve the rounds.
        _begin(_trusted().size() < MIN_ROSTER ? Phase.Gathering : Phase.Readying, 0);
    }

    /// @dev The upper median of the others' beliefs: at least half of them reach it, and fewer than half pass it.
    function _isMedian(uint256 value, uint256 subject, uint256[] memory ids) private view returns (bool) {
        (uint256 reaching, uint256 passing) = (0, 0);
        unchecked {
            for (uint256 i = 0; i < ids.length; ++i) {
                uint256 holder = ids[i];
                if (holder == subject) continue;
                (uint256 belief, ) = _opinion(holder, Topic.Quality, subject);
                if (belief >= value) ++reaching;
                if (belief > value) ++passing;
            }
        }
        uint256 half = ids.length / 2; // of the others, rounded up
        return reaching >= half && passing < half;
    }
}
