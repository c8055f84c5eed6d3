// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {Math} from "./libraries/Math.sol";
import {Sets} from "./libraries/Sets.sol";
import {Phases} from "./Phases.sol";
import {Market, Trade} from "./Types.sol";

/// @title The open market's wages and charges
/// @notice Whatever a majority proposes, within the budget that was escrowed in the pool.
abstract contract Payments is Phases {
    using Sets for uint256;

    mapping(bytes32 proposal => uint256 set) private _backers;
    bytes32 private _agreedStep;
    uint32[] private _wages;
    uint32[] private _charges;

    function _propose(uint256 member, uint32[] calldata wages, uint32[] calldata charges) internal {
        if (terms.market != Market.Open || wages.length + charges.length == 0) return;
        uint256 backers = _backers[keccak256(abi.encode(currentStep, wages, charges))] |= member.only();
        if ((backers & _trusted()).size() < _trusted().majority()) return;
        _agreedStep = currentStep;
        _wages = wages;
        _charges = charges;
    }

    /// @dev Leaves the trades unpaid if no majority agreed in this attempt, or if later rounds would go short.
    function _addPayments(uint256[] memory roster, Trade[] memory trades) internal view {
        if (_agreedStep != currentStep) return;
        uint256 needed = uint256(terms.budget) * (terms.rounds - settled - 1);
        uint256 available = pool;
        for (uint256 i = 0; i < roster.length; ++i) {
            trades[i].earned = _amount(_wages, roster[i]);
            trades[i].spent = uint120(Math.min(_amount(_charges, roster[i]), members[roster[i]].credits));
            needed += trades[i].earned;
            available += trades[i].spent;
        }
        if (needed <= available) return;
        for (uint256 i = 0; i < roster.length; ++i) (trades[i].earned, trades[i].spent) = (0, 0);
    }

    function _amount(uint32[] storage amounts, uint256 member) private view returns (uint32) {
        return member < amounts.length ? amounts[member] : 0;
    }
}
