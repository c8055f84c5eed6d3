// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {Ballot, Ballots} from "../libraries/Ballots.sol";
import {BandPricing} from "../libraries/BandPricing.sol";
import {Levels} from "../libraries/Levels.sol";
import {Sets} from "../libraries/Sets.sol";
import {BANDS, Market} from "../Types.sol";
import {VM, _pricesOf, _upperMedian} from "./Players.sol";

/// Each piece of word-wide arithmetic against a slow and obvious version.
contract LibrariesTest {
    using Ballots for Ballot;
    using Sets for uint256;

    Ballot private _ballot;

    function testFuzzIdsListEveryMemberOfASet(uint256 set) external pure {
        uint256[] memory ids = set.ids();
        uint256 found = 0;
        for (uint256 id = 0; id < 256; ++id) {
            if ((set >> id) % 2 == 1) VM.assertEq(ids[found++], id);
        }
        VM.assertEq(set.size(), found);
    }

    function testFuzzBallotsCarryByMajority(uint16[12] calldata votes, uint8 cast, uint8 gone) external {
        uint256 voters = (cast % votes.length) + 1;
        uint256 left = gone % voters;
        for (uint256 i = 0; i < voters; ++i) _ballot.cast(i, votes[i]);
        for (uint256 i = 0; i < left; ++i) _ballot.withdraw(i);
        uint256 carried = _ballot.carried(voters - left);
        for (uint256 member = 0; member < 17; ++member) {
            uint256 against = 0;
            for (uint256 i = left; i < voters; ++i) against += (votes[i] >> member) & 1;
            VM.assertTrue(carried.has(member) == (2 * against > voters - left));
        }
    }

    function testCountsOf256DoNotOverflow() external {
        VM.assertEq(type(uint256).max.size(), 256);
        uint256[] memory words = new uint256[](256);
        for (uint256 i = 0; i < 256; ++i) {
            _ballot.cast(i, i < 128 ? 7 : i < 129 ? 6 : 4);
            words[i] = i < 255 ? 0x1e1e : 0x211e;
        }
        VM.assertEq(_ballot.carried(256), 6);
        VM.assertEq(Levels.outsized(words), 1 << 255);
    }

    function testFuzzLevelsStopAt65(uint8 level, uint8 position) external pure {
        uint256 shift = 8 * (uint256(position) % 32);
        uint256 others = ((type(uint256).max / 255) * 65) & ~(0xff << shift);
        VM.assertTrue(Levels.areValid(others | (uint256(level) << shift)) == (level <= 65));
    }

    /// Two tensors, anywhere in the word, with levels close together or zero.
    function testFuzzOutsizedLevelsAreFound(uint256 seed, uint8 members, uint8 base) external pure {
        uint256[] memory words = new uint256[]((members % 12) + 1);
        uint256 expected = 0;
        for (uint256 tensor = seed % 31; tensor < (seed % 31) + 2; ++tensor) {
            uint256[] memory levels = new uint256[](words.length);
            uint256 nonZero = 0;
            for (uint256 i = 0; i < words.length; ++i) {
                uint256 roll = uint256(keccak256(abi.encode(seed, tensor, i))) % 8;
                if (roll > 1) (levels[i], nonZero) = ((base % 60) + roll - 1, nonZero | i.only());
                words[i] |= levels[i] << (8 * tensor);
            }
            expected |= _aboveMedian(levels, nonZero);
        }
        VM.assertEq(Levels.outsized(words), expected);
    }

    function testFuzzSharesRiseWithReputationToEveryBand(uint16 a, uint16 b, uint16 c, uint24 size) external pure {
        uint256 lowest = a % 5000;
        uint256 middle = lowest + (b % 2500);
        uint256 highest = middle + (c % 2500);
        uint32[] memory prices = _pricesOf(Market.Bands);
        uint256 least = BandPricing.share(prices, size, lowest, lowest, highest);
        VM.assertTrue(least >= 1 && least <= BandPricing.share(prices, size, middle, lowest, highest));
        VM.assertEq(BandPricing.share(prices, size, highest, lowest, highest), BANDS);
        VM.assertEq(BandPricing.share(prices, size, lowest / 8, 0, 9000), 1);
    }

    function testFuzzSoundPricesAlwaysGiveAShare(uint32[11] calldata figures, uint64 size, uint16 own) external pure {
        uint32[] memory prices = new uint32[](figures.length);
        for (uint256 i = 0; i < prices.length; ++i) prices[i] = i == 3 || i == 4 ? figures[i] % 66 : figures[i];
        if (!BandPricing.areSound(prices)) return;
        uint256 bands = BandPricing.share(prices, size, own % 10_001, 0, 10_000);
        VM.assertTrue(bands >= 1 && bands <= BANDS);
    }

    function _aboveMedian(uint256[] memory levels, uint256 nonZero) private pure returns (uint256 set) {
        if (nonZero == 0) return 0;
        uint256[] memory values = nonZero.ids();
        for (uint256 i = 0; i < values.length; ++i) values[i] = levels[values[i]];
        uint256 limit = _upperMedian(values) + 2;
        for (uint256 i = 0; i < levels.length; ++i) {
            if (levels[i] > limit) set |= i.only();
        }
    }
}
