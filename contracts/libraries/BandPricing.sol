// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {BANDS, SCALE} from "../Types.sol";
import {Math} from "./Math.sol";

/// Every tunable figure of the bands market. fairmesh/protocol/ledger/twin/markets.py must agree.
library BandPricing {
    uint256 internal constant PRICE = 100;
    uint256 internal constant LOWEST_SHARE = 1; // bands
    uint256 private constant _OPENING_ROUNDS = 4; // that an opening balance pays for
    uint256 private constant _EQUALS = 200; // members whose reputations all lie this close get every band
    uint256 private constant _UNLABELLED_EQUALS = 300; // reputations are rougher without labels
    uint256 private constant _STEEP = 50; // bands that a small gap already costs
    uint256 private constant _STEEP_GAP = 33; // that costs half of those
    uint256 private constant _GRADUAL = BANDS - LOWEST_SHARE - _STEEP;
    uint256 private constant _GRADUAL_GAP = 800;
    uint256 private constant _REACH = 9_200; // of the top reputation: a gap this wide buys only the lowest share
    uint256 private constant _WIDE_MODEL = 100_000; // parameters; below it, a gap costs fewer bands
    uint256 private constant _MOST_RELIEF = 16;
    uint256 private constant _VESTING = 80; // bands at full attendance; above 64, so a few absences are free

    /// The bands that a reputation is worth, given the range that it lies in.
    function share(uint256 reputation, uint256 lowest, uint256 highest, uint256 parameters, bool labelled)
        internal
        pure
        returns (uint256)
    {
        uint256 forgiven = (labelled ? _EQUALS : _UNLABELLED_EQUALS) ** 2 / Math.max(1, highest - lowest);
        uint256 gap = Math.excess(highest, reputation + forgiven);
        uint256 reach = Math.max(1, (highest * _REACH) / SCALE);
        uint256 felt = (gap * Math.min(_WIDE_MODEL, Math.max(_WIDE_MODEL / _MOST_RELIEF, parameters))) / _WIDE_MODEL;
        uint256 steep = (SCALE * _STEEP * _STEEP_GAP) / (_STEEP_GAP + felt);
        uint256 gradual = (SCALE * _GRADUAL * _GRADUAL_GAP) / (_GRADUAL_GAP + felt);
        uint256 extra = (((steep + gradual) * Math.excess(reach, gap)) / reach + SCALE / 2) / SCALE;
        return Math.max(least(labelled), LOWEST_SHARE + extra);
    }

    /// One band can make a model worse, and only labelled probes would show it.
    function least(bool labelled) internal pure returns (uint256) {
        return labelled ? LOWEST_SHARE : LOWEST_SHARE + 1;
    }

    /// Entitlement grows with attendance, so joining for the last round doesn't buy the model.
    function vested(uint256 attended, uint256 settled) internal pure returns (uint256) {
        return Math.divUp(_VESTING * (attended + 1), settled + 1);
    }

    function endowment(uint256 bands) internal pure returns (uint256) {
        return _OPENING_ROUNDS * bands * PRICE;
    }
}
