// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {Math} from "./libraries/Math.sol";
import {Sets} from "./libraries/Sets.sol";
import {Opinions} from "./Opinions.sol";
import {Payments} from "./Payments.sol";
import {Pricer} from "./Pricer.sol";
import {BANDS, Book, MAX_MEMBERS, Market, Member, SCALE, Topic, Trade} from "./Types.sol";

/// @title Markets
/// @notice What each member buys, pays and earns.
abstract contract Markets is Payments, Opinions {
    using Math for uint256;
    using Sets for uint256;

    // An immutable would change the runtime code.
    // slither-disable-start immutable-states
    /// @notice The contract that holds the prices and works them out.
    Pricer public pricer;
    // slither-disable-end immutable-states

    Trade[MAX_MEMBERS] internal _trades; // of the sealed roster
    uint256 private _lastAdmission; // how many rounds had settled by then

    /// @dev Mints opening balances, once every status and reputation that they depend on is set.
    function _admit(uint256 newcomers) internal {
        uint256[] memory ids = newcomers.ids();
        uint256[] memory minted = pricer.endow(_book(), ids);
        uint256 total = 0;
        for (uint256 i = 0; i < ids.length; ++i) {
            members[ids[i]].credits = uint128(minted[i]);
            total += minted[i];
            emit MemberAdmitted(ids[i], minted[i]);
        }
        supply += total;
        _lastAdmission = settled;
    }

    /// @dev Fixes the roster's trades.
    function _seal(uint256 roster) internal {
        uint256[] memory ids = roster.ids();
        (uint8 tier, Trade[] memory trades) = (0, new Trade[](0));
        if (terms.market == Market.Pairwise) trades = _quotePairwise(ids);
        else (tier, trades) = pricer.quote(_book(), ids);
        _addPayments(ids, trades);
        bytes memory bands = new bytes(ids.length);
        bytes memory tiers = new bytes(ids.length);
        for (uint256 i = 0; i < ids.length; ++i) {
            Trade memory trade = trades[i];
            _trades[ids[i]] = trade;
            (bands[i], tiers[i]) = (bytes1(trade.bands), bytes1(trade.tier));
        }
        emit RosterSealed(currentRound, roster, bands);
        if (terms.market == Market.Match) emit TiersSet(currentRound, tier, tiers);
    }

    /// @dev FPPDL: a buyer spreads its points by its own opinions, up to each seller's sharing level.
    function _quotePairwise(uint256[] memory roster) private view returns (Trade[] memory trades) {
        uint256[] memory stock = new uint256[](roster.length);
        uint256[] memory earned = new uint256[](roster.length);
        uint256[] memory spent = new uint256[](roster.length);
        uint256[] memory beliefs = new uint256[](roster.length);
        for (uint256 i = 0; i < roster.length; ++i) {
            stock[i] = (uint256(members[roster[i]].sharing) * terms.parameters) / SCALE;
        }
        // Amounts are under 2^120 and beliefs under 2^14, and checks would add half to these N^2 steps.
        unchecked {
            for (uint256 buyer = 0; buyer < roster.length; ++buyer) {
                uint256 credits = members[roster[buyer]].credits;
                uint256 total = 0;
                for (uint256 seller = 0; seller < roster.length; ++seller) {
                    (uint256 belief, ) = _opinion(roster[buyer], Topic.Quality, roster[seller]);
                    total += beliefs[seller] = seller == buyer ? 0 : belief;
                }
                if (total == 0) continue;
                for (uint256 seller = 0; seller < roster.length; ++seller) {
                    uint256 quota = ((beliefs[seller] * credits) / total).min(stock[seller]);
                    earned[seller] += quota;
                    spent[buyer] += quota;
                }
            }
        }
        trades = new Trade[](roster.length);
        for (uint256 i = 0; i < roster.length; ++i) {
            trades[i] = Trade(uint120(earned[i]), uint120(spent[i]), uint8(BANDS), 0);
        }
    }

    function _book() private view returns (Book memory) {
        Member[] memory entries = new Member[](memberCount);
        for (uint256 i = 0; i < entries.length; ++i) entries[i] = members[i];
        return Book(entries, _trusted(), settled, _lastAdmission, pool);
    }
}
