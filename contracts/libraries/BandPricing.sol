// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {BANDS, SCALE} from "../Types.sol";
import {Math} from "./Math.sol";

/// Every tunable figure of the bands market. fairmesh/chain/twin/markets.py must agree.
library BandPricing {
    uint256 internal constant PRICE = 100;
    uint256 internal constant LOWEST_SHARE = 1; // bands
    uint256 private constant _OPENING_ROUNDS = 4; // that an opening balance pays for
    uint256 private constant _EQUALS = 200; // members whose reputations all lie this close get every band
    uint256 private constant _STEEP = 59; // bands that a small gap already costs
    uint256 private constant _STEEP_GAP = 28; // that costs half of those
    uint256 private constant _GRADUAL = BANDS - LOWEST_SHARE - _STEEP;
    uint256 private constant _GRADUAL_GAP = 7500; // that costs all of those
    uint256 private constant _FRACTIONS_FROM = 3; // bands; with fewer, one more is worth too much, however stale
    uint256 private constant _VESTING = 80; // bands at full attendance; above 64, so a few absences are free

    /// The bands due in one round. A fraction of a band is that band for the first rounds, in which most is learnt.
    function share(uint256 basisPoints, uint256 settled, uint256 rounds) internal pure returns (uint256 bands) {
        bands = basisPoints / SCALE;
        uint256 lasts = ((basisPoints % SCALE) ** 2 * rounds + SCALE ** 2 / 2) / SCALE ** 2;
        if (bands >= _FRACTIONS_FROM && settled < lasts) ++bands;
    }

    /// What a reputation is worth, in basis points of a band, given the range that it lies in.
    function worth(uint256 reputation, uint256 lowest, uint256 highest, uint256 strictness)
        internal
        pure
        returns (uint256)
    {
        uint256 forgiven = (_EQUALS * _EQUALS) / Math.max(1, highest - lowest);
        uint256 gap = Math.excess(highest, reputation + forgiven);
        uint256 top = Math.max(1, highest);
        uint256 felt = (gap * strictness) / SCALE;
        uint256 steep = (SCALE * _STEEP * _STEEP_GAP) / (_STEEP_GAP + felt);
        uint256 gradual = (SCALE * _GRADUAL * Math.excess(_GRADUAL_GAP, felt)) / _GRADUAL_GAP;
        return SCALE * LOWEST_SHARE + ((steep + gradual) * (top - gap)) / top;
    }

    /// Entitlement grows with attendance, so joining for the last round doesn't buy the model.
    function vested(uint256 attended, uint256 settled) internal pure returns (uint256) {
        return Math.divUp(_VESTING * (attended + 1), settled + 1);
    }

    function endowment(uint256 bands) internal pure returns (uint256) {
        return _OPENING_ROUNDS * bands * PRICE;
    }
}
