// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {BandPricing} from "./libraries/BandPricing.sol";
import {Math} from "./libraries/Math.sol";
import {Sets} from "./libraries/Sets.sol";
import {Opinions} from "./Opinions.sol";
import {BANDS, MAX_MEMBERS, Market, Member, SCALE, Topic, Trade} from "./Types.sol";
import {Wages} from "./Wages.sol";

/// What each member buys, pays and earns.
abstract contract Markets is Wages, Opinions {
    using Math for uint256;
    using Sets for uint256;

    Trade[MAX_MEMBERS] internal _trades; // of the sealed roster

    /// Mints opening balances, once every status and reputation that they depend on is set.
    function _admit(uint256 newcomers) internal {
        (uint256 lowest, uint256 highest) = _reputationRange();
        uint256[] memory ids = newcomers.ids();
        uint256 total = 0;
        for (uint256 i = 0; i < ids.length; ++i) {
            Member storage entry = members[ids[i]];
            uint256 minted = 0;
            if (terms.market == Market.Bands) {
                minted = BandPricing.endowment(_share(entry, lowest, highest));
            } else if (terms.market == Market.Pairwise) {
                minted = ((_trusted().size() - 1) * entry.sharing * terms.parameters) / SCALE;
            }
            entry.credits = uint128(minted);
            total += minted;
            emit MemberAdmitted(ids[i], minted);
        }
        supply += total;
    }

    /// Fixes the roster's trades, and returns the number of bands that each member buys.
    function _quote(uint256[] memory roster) internal returns (bytes memory bands) {
        uint256[] memory bought = _sharedBands(roster);
        if (terms.market == Market.Bands) _quoteBands(roster, bought);
        if (terms.market == Market.Pairwise) _quotePairwise(roster, bought);
        if (terms.allowance != 0) _quoteWages(roster);
        bands = new bytes(roster.length);
        for (uint256 i = 0; i < roster.length; ++i) bands[i] = bytes1(uint8(bought[i]));
    }

    /// Lowers `bands` from what each member may buy to what it does.
    function _quoteBands(uint256[] memory roster, uint256[] memory bands) private {
        (uint256 lowest, uint256 highest) = _reputationRange();
        uint256[] memory worth = new uint256[](roster.length);
        uint256 totalWorth = 0;
        uint256 pot = pool;
        for (uint256 i = 0; i < roster.length; ++i) {
            Member storage entry = members[roster[i]];
            uint256 vested = BandPricing.vested(entry.attended, settled);
            worth[i] = bands[i].min(_share(entry, lowest, highest)).min(vested);
            bands[i] = worth[i].min(entry.credits / BandPricing.PRICE);
            totalWorth += worth[i];
            pot += bands[i] * BandPricing.PRICE;
        }
        for (uint256 i = 0; i < roster.length; ++i) {
            _setTrade(roster[i], (pot * worth[i]) / totalWorth, bands[i] * BandPricing.PRICE);
        }
    }

    /// FPPDL: a buyer spreads its points by its own opinions, up to each seller's sharing level.
    function _quotePairwise(uint256[] memory roster, uint256[] memory bands) private {
        uint256[] memory stock = new uint256[](roster.length);
        uint256[] memory earned = new uint256[](roster.length);
        uint256[] memory spent = new uint256[](roster.length);
        uint256[] memory beliefs = new uint256[](roster.length);
        for (uint256 i = 0; i < roster.length; ++i) {
            stock[i] = (uint256(members[roster[i]].sharing) * terms.parameters) / SCALE;
            bands[i] = BANDS;
        }
        // Amounts are under 2^128 and beliefs under 2^14, and checks would add half to these N^2 steps.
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
        for (uint256 i = 0; i < roster.length; ++i) _setTrade(roster[i], earned[i], spent[i]);
    }

    function _quoteWages(uint256[] memory roster) private {
        uint256[] memory wages = _wages(roster);
        for (uint256 i = 0; i < roster.length; ++i) _setTrade(roster[i], wages[i], 0);
    }

    function _setTrade(uint256 member, uint256 earned, uint256 spent) private {
        _trades[member] = Trade(uint128(earned), uint128(spent));
    }

    /// Each member's sharing level in bands, capped at the third largest: a band needs three contributors.
    function _sharedBands(uint256[] memory roster) private view returns (uint256[] memory bands) {
        bands = new uint256[](roster.length);
        (uint256 first, uint256 second, uint256 third) = (0, 0, 0);
        for (uint256 i = 0; i < roster.length; ++i) {
            uint256 shared = bands[i] = Math.divUp(BANDS * members[roster[i]].sharing, SCALE);
            third = third.max(second.min(shared));
            second = second.max(first.min(shared));
            first = first.max(shared);
        }
        for (uint256 i = 0; i < roster.length; ++i) bands[i] = bands[i].min(third);
    }

    /// Over the trusted members that passed a benchmark on their own merit.
    function _reputationRange() private view returns (uint256 lowest, uint256 highest) {
        lowest = SCALE;
        uint256[] memory ids = _trusted().ids();
        for (uint256 i = 0; i < ids.length; ++i) {
            Member storage entry = members[ids[i]];
            if (entry.reinstated) continue;
            (lowest, highest) = (lowest.min(entry.reputation), highest.max(entry.reputation));
        }
    }

    function _share(Member storage entry, uint256 lowest, uint256 highest) private view returns (uint256) {
        if (entry.reinstated) return BandPricing.least(terms.labelled);
        return BandPricing.share(entry.reputation, lowest, highest, terms.parameters, terms.labelled);
    }
}
